//! Reads the part of `devcontainer.json` that describes a container: its image, its variables and
//! its lifecycle commands.

mod substitution;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_error::{Context, Error, Result, bail};
use zeroshot_protocol::image::ImageName;
use zeroshot_protocol::plan::Variable;

use self::substitution::Substitution;
use self::syntax::{Command, File, Keys};

pub struct Devcontainer {
    pub image: ImageSource,
    /// The keys that have no effect, and the host's variables that count as unset.
    pub ignored: BTreeSet<String>,
    keys: Keys,
}

#[derive(Debug, PartialEq)]
pub enum ImageSource {
    Named(ImageName),
    Built(ImageBuild),
}

/// An image to build. The paths start at the repository's root, which is the empty path.
#[derive(Debug, Default, PartialEq)]
pub struct ImageBuild {
    pub dockerfile: String,
    pub context: String,
    pub arguments: BTreeMap<String, String>,
    pub target: Option<String>,
}

impl Devcontainer {
    /// Reads the file that is at `path` in the repository.
    pub fn parse(path: &str, text: &str) -> Result<Self> {
        let file = File::parse(path, text)?;
        file.refuse_unsupported_keys()?;
        let keys = file.keys()?;
        let mut ignored = file.ignored_keys();
        ignored.extend(substitution::host_variables_in(&file.used_text()));
        Ok(Self {
            image: image_source(&file, &keys)?,
            ignored,
            keys,
        })
    }

    /// Returns the variables for hooks and nodes, in an image that has `of_image`.
    pub fn variables(&self, of_image: &BTreeMap<String, String>) -> BTreeMap<Variable, String> {
        let mut in_container = of_image.clone();
        let mut variables = BTreeMap::new();
        for group in [&self.keys.container_env, &self.keys.remote_env] {
            let substitution = Substitution {
                container: &in_container.clone(),
            };
            for (name, value) in group {
                if let Some(value) = value.as_deref().map(|value| substitution.apply(value)) {
                    in_container.insert(name.to_string(), value.clone());
                    variables.insert(name.clone(), value);
                }
            }
        }
        variables
    }

    /// Returns a Bash script that runs the lifecycle commands in order, if there are any.
    pub fn script(&self, of_image: &BTreeMap<String, String>) -> Option<String> {
        let mut container = of_image.clone();
        let variables = self.variables(of_image).into_iter();
        container.extend(variables.map(|(name, value)| (name.to_string(), value)));
        let substitution = Substitution {
            container: &container,
        };
        let commands = self.keys.lifecycle_commands();
        let script: String = commands
            .map(|command| lines_of(command, &substitution))
            .collect();
        (!script.is_empty()).then_some(script)
    }
}

fn lines_of(command: &Command, substitution: &Substitution) -> String {
    let line = |words: &[&str]| {
        let words = Vec::from_iter(words.iter().map(|word| substitution.apply(word)));
        let quoter = shlex::Quoter::new().allow_nul(true);
        quoter
            .join(words.iter().map(String::as_str))
            .unwrap_or_default()
    };
    match command {
        Command::Shell(script) if script.trim().is_empty() => String::new(),
        Command::Shell(script) => line(&["/bin/sh", "-c", script]) + "\n",
        Command::Program(words) => line(&Vec::from_iter(words.iter().map(String::as_str))) + "\n",
        Command::Parallel(commands) => {
            let mut starts = String::new();
            let mut waits = String::new();
            for (index, command) in commands.values().enumerate() {
                let lines = lines_of(command, substitution);
                starts += &format!("(\n:\n{lines}) &\nprocess_{index}=$!\n");
                waits += &format!("wait $process_{index}\n");
            }
            starts + &waits
        }
    }
}

fn image_source(file: &File, keys: &Keys) -> Result<ImageSource> {
    let substitution = Substitution {
        container: &BTreeMap::new(),
    };
    let build = &keys.build;
    let Some(dockerfile) = build.dockerfile.as_ref().or(keys.docker_file.as_ref()) else {
        let Some(image) = &keys.image else {
            bail!(
                "{} has neither `image` nor `build.dockerfile`; add one",
                file.path
            );
        };
        let name = substitution.apply(image).parse().map_err(Error::permanent);
        return name
            .map(ImageSource::Named)
            .context(file.position_of(&["image"]));
    };
    let in_repository = |key: &str, relative: &str| {
        path_from_root(file.path, relative).with_context(|| {
            format!(
                "{}: `{relative}` leaves the repository; give a path inside it, from this file's \
                 directory",
                file.position_of(&["build", key])
            )
        })
    };
    let context = build.context.as_ref().or(keys.context.as_ref());
    let arguments = build.args.iter();
    let arguments = arguments.map(|(name, value)| (name.clone(), substitution.apply(value)));
    Ok(ImageSource::Built(ImageBuild {
        dockerfile: in_repository("dockerfile", dockerfile)?,
        context: in_repository("context", context.map_or(".", String::as_str))?,
        arguments: arguments.collect(),
        target: build.target.clone(),
    }))
}

/// Resolves a path that starts at the directory of `file`. Returns `None` if it leaves the root.
fn path_from_root(file: &str, relative: &str) -> Option<String> {
    let mut parts = Vec::from_iter(file.split('/'));
    parts.pop();
    let relative = match relative.strip_prefix("${localWorkspaceFolder}") {
        Some(from_root) => {
            parts.clear();
            from_root
        }
        None if relative.starts_with('/') => return None,
        None => relative,
    };
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

#[cfg(test)]
mod tests;
