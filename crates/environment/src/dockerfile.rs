//! Finds what a Dockerfile takes from outside: other images, and the files of its context.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use zeroshot_error::{Context, Error, Result, bail};
use zeroshot_protocol::image::ImageName;

const MAX_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 4096;
const NEEDS_BUILDKIT: &str = "needs BuildKit, which is not used here; leave that out, or build the \
    image yourself and name it with `image`";

#[derive(Debug, Default, PartialEq)]
pub struct DockerfileInputs {
    /// The images in `FROM` and `COPY --from`, apart from the file's own stages.
    pub images: BTreeSet<ImageName>,
    pub copies_context: bool,
}

/// The state while the instructions are read in order.
#[derive(Default)]
struct Reader {
    inputs: DockerfileInputs,
    /// The arguments from before the first `FROM`, which are all that a `FROM` can use.
    arguments: BTreeMap<String, String>,
    /// The stages that have ended. Docker takes any other name for an image.
    stage_names: BTreeSet<String>,
    current_stage_name: Option<String>,
    has_stage: bool,
}

/// Reads the Dockerfile at `path`, which is built with the `given` arguments.
pub fn inputs(
    path: &str,
    text: &str,
    given: &BTreeMap<String, String>,
) -> Result<DockerfileInputs> {
    if text.len() > MAX_BYTES {
        bail!("{path} is over 1 MiB");
    }
    let mut reader = Reader::default();
    for (line, instruction) in instructions(text.trim_start_matches('\u{feff}')) {
        let read = reader.read(&instruction, given);
        read.with_context(|| format!("{path}:{line}"))?;
    }
    if !reader.has_stage {
        bail!("{path} has no `FROM`; name a Dockerfile");
    }
    Ok(reader.inputs)
}

/// Checks the `ONBUILD` instructions of a base image, which run as if the Dockerfile had them.
pub fn check_triggers(triggers: &[String]) -> Result<()> {
    let read = |trigger: &String| Reader::default().read(trigger, &BTreeMap::new());
    triggers.iter().try_for_each(read)
}

/// Returns true if a source of `ADD` is a URL, or has a variable or an escape that could make one.
fn may_name_url(operands: &[&str]) -> bool {
    let is_json = operands.first().is_some_and(|word| word.starts_with('['));
    let sources = match operands.split_last() {
        Some((_destination, sources)) if !is_json => sources,
        _ => operands,
    };
    sources.iter().any(|word| word.contains([':', '$', '\\']))
}

/// Joins continued lines, and returns each instruction with the number of its first line.
fn instructions(text: &str) -> Vec<(usize, String)> {
    let mut instructions: Vec<(usize, String)> = Vec::new();
    let mut is_continued = false;
    for (index, line) in text.lines().enumerate() {
        let is_comment = line.trim_start().starts_with('#');
        let is_escape_directive =
            is_comment && line.replace(char::is_whitespace, "").to_lowercase() == "#escape=`";
        if line.trim().is_empty() || is_comment && !is_escape_directive {
            continue;
        }
        let continued = line.trim_end_matches([' ', '\t']).strip_suffix('\\');
        match instructions.last_mut().filter(|_| is_continued) {
            Some((_, instruction)) => *instruction += continued.unwrap_or(line),
            None => instructions.push((index + 1, continued.unwrap_or(line).into())),
        }
        is_continued = continued.is_some();
    }
    instructions
}

impl Reader {
    fn read(&mut self, instruction: &str, given: &BTreeMap<String, String>) -> Result<()> {
        let mut words = instruction.split_whitespace();
        let keyword = words.next().unwrap_or_default().to_uppercase();
        let words = Vec::from_iter(words);
        let flag_count = words
            .iter()
            .take_while(|word| word.starts_with("--"))
            .count();
        let (flags, operands) = words.split_at(flag_count);
        match keyword.as_str() {
            "ARG" if !self.has_stage => self.declare_arguments(instruction, given)?,
            "FROM" => {
                let image = self.expand(operands.first().context("`FROM` names no image")?)?;
                self.stage_names.extend(self.current_stage_name.take());
                self.add_image(&image)?;
                self.has_stage = true;
                self.current_stage_name = operands.get(2).map(|name| name.to_lowercase());
            }
            "RUN" | "COPY" | "ADD" if operands.iter().any(|word| is_heredoc(word)) => {
                bail!("a here-document {NEEDS_BUILDKIT}")
            }
            // Docker itself would fetch it, from its own network.
            "ADD" if may_name_url(operands) => {
                bail!(
                    "`ADD` could fetch a URL past the run's network rules; use `COPY` for a file, \
                     and `RUN curl` for a URL"
                )
            }
            "COPY" | "ADD" => self.read_copy(flags)?,
            "ONBUILD" => self.read_trigger(&words, given)?,
            "RUN" if !flags.is_empty() => bail!("`RUN` with a flag {NEEDS_BUILDKIT}"),
            _ if keyword.starts_with('#') => {
                bail!("only `\\` is supported as the escape character")
            }
            _ => {}
        }
        Ok(())
    }

    /// A later stage that builds on this one would run the instruction.
    fn read_trigger(&mut self, words: &[&str], given: &BTreeMap<String, String>) -> Result<()> {
        match words.first().map(|word| word.to_uppercase()).as_deref() {
            Some("COPY" | "ADD") => self.read(&words.join(" "), given),
            _ => Ok(()),
        }
    }

    fn read_copy(&mut self, flags: &[&str]) -> Result<()> {
        // Docker removes quotes and backslashes from a flag before it reads the flag's name.
        let flags = Vec::from_iter(flags.iter().map(|flag| flag.replace(['"', '\'', '\\'], "")));
        match flags.iter().find_map(|flag| flag.strip_prefix("--from=")) {
            Some(stage) if stage.parse::<u32>().is_ok() => {}
            Some(source) => self.add_image(source)?,
            None => self.inputs.copies_context = true,
        }
        Ok(())
    }

    fn declare_arguments(
        &mut self,
        instruction: &str,
        given: &BTreeMap<String, String>,
    ) -> Result<()> {
        static WORD: LazyLock<Regex> = LazyLock::new(|| {
            let word = r#"(?:[^\s"'\\]|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+"#;
            Regex::new(word).expect("the pattern is valid")
        });
        for word in WORD.find_iter(instruction).skip(1) {
            let word = word.as_str();
            let (name, default) = word.split_once('=').unwrap_or((word, ""));
            let value = match given.get(name) {
                Some(value) => value.clone(),
                None => self.expand(default)?,
            };
            self.arguments.insert(name.into(), value);
        }
        Ok(())
    }

    fn add_image(&mut self, name: &str) -> Result<()> {
        if name != "scratch" && !self.stage_names.contains(&name.to_lowercase()) {
            self.inputs
                .images
                .insert(name.parse().map_err(Error::permanent)?);
        }
        Ok(())
    }

    /// Replaces `$NAME`, `${NAME}` and `${NAME:-default}`. Any other form stays, and is then no
    /// valid name of an image.
    fn expand(&self, word: &str) -> Result<String> {
        static ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$(?:(\w+)|\{(\w+)(?::-([^}$]*))?\})").expect("the pattern is valid")
        });
        if word.len() > MAX_VALUE_BYTES {
            bail!("a value is over {MAX_VALUE_BYTES} bytes");
        }
        let expanded = ARGUMENT.replace_all(word, |found: &Captures| {
            let name = found
                .get(1)
                .or(found.get(2))
                .map_or("", |name| name.as_str());
            let value = self.arguments.get(name).filter(|value| !value.is_empty());
            let default = found.get(3).map_or("", |default| default.as_str());
            value.map_or(default, String::as_str).to_owned()
        });
        if expanded.len() > MAX_VALUE_BYTES {
            bail!("a value is over {MAX_VALUE_BYTES} bytes");
        }
        Ok(expanded.trim_matches(['"', '\'']).into())
    }
}

fn is_heredoc(word: &str) -> bool {
    let delimiter = word.strip_prefix("<<").unwrap_or_default();
    let delimiter = delimiter.trim_start_matches(['-', '"', '\'']);
    delimiter.starts_with(char::is_alphabetic)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(text: &str, given: &[(&str, &str)]) -> Result<String, String> {
        let given = given
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()));
        let found = inputs("Dockerfile", text, &given.collect());
        let found = found.map_err(|error| format!("{error:#}"))?;
        Ok(Vec::from_iter(found.images.iter().map(ImageName::as_str)).join(" "))
    }

    #[test]
    fn every_image_is_found_and_no_stage_is_taken_for_one() {
        let text = "\u{feff}# syntax=docker/dockerfile:1\r\nARG VERSION=\"3.11\"\r\n\
            from --platform=linux/amd64 python:${VERSION} AS Build\r\n\
            COPY \\\r\n# a comment\r\n  --fr\"om\"=tools:1 /a /a\r\nFROM ${OTHER:-scratch}\r\n\
            COPY --from=build /a /a\r\nCOPY --from=0 /b /b\r\nONBUILD COPY --from=late /c /c";
        assert_eq!(images(text, &[]).unwrap(), "late python:3.11 tools:1");
        let given = [("VERSION", "3.13")];
        assert_eq!(images(text, &given).unwrap(), "late python:3.13 tools:1");

        let text = "ARG A=one\nARG B=\"x A=two\"\nFROM $A AS own\nCOPY --from=own / /";
        assert_eq!(images(text, &[]).unwrap(), "one own");
    }

    #[test]
    fn the_context_is_needed_only_if_files_are_copied_from_it() {
        let copies = |text| inputs("D", text, &BTreeMap::new()).unwrap().copies_context;
        assert!(!copies("FROM a\nCOPY --from=b /x /x\nRUN echo COPY"));
        assert!(copies("FROM a\nadd x /x"));
    }

    #[test]
    fn what_cannot_be_built_or_read_is_refused_with_its_line() {
        for (text, expected) in [
            (
                "FROM a\n\nRUN --mount=type=cache,target=/c true",
                "Dockerfile:3: `RUN` with a flag",
            ),
            (
                "FROM a\nRUN cat > f <<END\ntrue\nEND",
                "Dockerfile:2: a here-document",
            ),
            (
                "FROM ${A:+b}",
                "Dockerfile:1: \"${A:+b}\" is not an image name",
            ),
            ("# escape\t=`\nFROM a", "escape character"),
            ("", "has no `FROM`"),
            ("FROM a\nADD https://a.test/f /f", "`ADD` could fetch"),
            ("FROM a\nadd --chown=1:1 $FILE /f", "`ADD` could fetch"),
            (
                "FROM a\nADD [\"http://a.test/f\",\"/f\"]",
                "`ADD` could fetch",
            ),
            (
                "FROM a\nONBUILD ADD [\"http\\u003a//a/f\", \"/f\"]",
                "`ADD` could fetch",
            ),
        ] {
            let error = images(text, &[]).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
