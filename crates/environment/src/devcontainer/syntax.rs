//! The keys of `devcontainer.json`: which are read, which are refused, and where each is written.

use std::collections::{BTreeMap, BTreeSet};

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use serde::Deserialize;
use serde_json::Value;
use zeroshot_error::{Context, Error, Result, bail, ensure};
use zeroshot_protocol::plan::Variable;

const MAX_BYTES: usize = 256 << 10;
const MAX_VARIABLES: usize = 256;
const USED_KEYS: [&str; 10] = [
    "image",
    "build",
    "dockerFile",
    "context",
    "containerEnv",
    "remoteEnv",
    "onCreateCommand",
    "updateContentCommand",
    "postCreateCommand",
    "postStartCommand",
];
const BUILD_KEYS: [&str; 4] = ["dockerfile", "context", "args", "target"];
/// These keys only describe the file, so there is no need to say that they have no effect.
const DESCRIPTIVE_KEYS: [&str; 2] = ["$schema", "name"];
const HOST_KEYS: [&[&str]; 8] = [
    &["initializeCommand"],
    &["privileged"],
    &["capAdd"],
    &["securityOpt"],
    &["mounts"],
    &["workspaceMount"],
    &["runArgs"],
    &["build", "options"],
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Keys {
    pub image: Option<String>,
    pub build: BuildKeys,
    /// This and `context` are the older spellings of the keys in `build`.
    pub docker_file: Option<String>,
    pub context: Option<String>,
    pub container_env: BTreeMap<Variable, Option<String>>,
    pub remote_env: BTreeMap<Variable, Option<String>>,
    on_create_command: Option<Command>,
    update_content_command: Option<Command>,
    post_create_command: Option<Command>,
    post_start_command: Option<Command>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BuildKeys {
    pub dockerfile: Option<String>,
    pub context: Option<String>,
    pub args: BTreeMap<String, String>,
    pub target: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a command must be a string, a list of strings or an object of those"
)]
pub enum Command {
    Shell(String),
    Program(Vec<String>),
    Parallel(BTreeMap<String, Command>),
}

impl Keys {
    pub fn lifecycle_commands(&self) -> impl Iterator<Item = &Command> {
        let in_order = [
            &self.on_create_command,
            &self.update_content_command,
            &self.post_create_command,
            &self.post_start_command,
        ];
        in_order.into_iter().flatten()
    }
}

/// A parsed file, with the positions of its keys.
pub struct File<'a> {
    pub path: &'a str,
    text: &'a str,
    root: ast::Value<'a>,
    value: Value,
}

impl<'a> File<'a> {
    pub fn parse(path: &'a str, text: &'a str) -> Result<Self> {
        ensure!(text.len() <= MAX_BYTES, "{path} is over 256 KiB");
        let text = text.trim_start_matches('\u{feff}');
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
        let parsed = parsed.map_err(|error| {
            Error::permanent(format!("{path}:{}: {}", error.line_display(), error.kind()))
        })?;
        let root = parsed.value.filter(|root| root.as_object().is_some());
        let root = root.with_context(|| format!("{path} must hold a JSON object"))?;
        Ok(Self {
            path,
            text,
            value: root.clone().into(),
            root,
        })
    }

    pub fn keys(&self) -> Result<Keys> {
        let keys: Keys = serde_path_to_error::deserialize(&self.value).map_err(|error| {
            let segments = Vec::from_iter(error.path().iter().map(ToString::to_string));
            let position = self.position_of(&Vec::from_iter(segments.iter().map(String::as_str)));
            Error::permanent(format!("{position}: {error}"))
        })?;
        ensure!(
            keys.container_env.len() + keys.remote_env.len() <= MAX_VARIABLES,
            "{} sets more than {MAX_VARIABLES} variables",
            self.path
        );
        Ok(keys)
    }

    pub fn refuse_unsupported_keys(&self) -> Result<()> {
        if let Some(keys) = HOST_KEYS.iter().find(|keys| self.is_set(keys)) {
            bail!(
                "{}: `{}` would act on the host; remove it, or give the run an `image` or a \
                 `dockerfile` instead",
                self.position_of(keys),
                keys.join(".")
            );
        }
        ensure!(
            !self.is_set(&["dockerComposeFile"]),
            "{}: `dockerComposeFile` is not supported; give the run an `image` or a `dockerfile`, \
             and list the other containers under `services`",
            self.position_of(&["dockerComposeFile"])
        );
        Ok(())
    }

    pub fn ignored_keys(&self) -> BTreeSet<String> {
        let keys_of = |value: &Value, known: &[&str]| {
            let entries = value.as_object().into_iter().flatten();
            let unknown =
                entries.filter(|(key, value)| !known.contains(&key.as_str()) && has_effect(value));
            Vec::from_iter(unknown.map(|(key, _)| key.clone()))
        };
        let in_build = keys_of(&self.value["build"], &BUILD_KEYS).into_iter();
        let at_top = keys_of(&self.value, &[&USED_KEYS[..], &DESCRIPTIVE_KEYS].concat());
        in_build
            .map(|key| format!("build.{key}"))
            .chain(at_top)
            .collect()
    }

    /// Returns the values of the keys that are read, as JSON.
    pub fn used_text(&self) -> String {
        USED_KEYS.map(|key| self.value[key].to_string()).concat()
    }

    /// Returns `PATH:LINE` for a nested key, or for the deepest of its parents that exists.
    pub fn position_of(&self, keys: &[&str]) -> String {
        let mut value = &self.root;
        let mut offset = 0;
        for key in keys {
            let Some(property) = value.as_object().and_then(|object| object.get(key)) else {
                break;
            };
            offset = property.start();
            value = &property.value;
        }
        format!(
            "{}:{}",
            self.path,
            self.text[..offset].matches('\n').count() + 1
        )
    }

    fn is_set(&self, keys: &[&str]) -> bool {
        has_effect(keys.iter().fold(&self.value, |value, key| &value[key]))
    }
}

fn has_effect(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        _ => true,
    }
}
