//! Reads the TOML file that `--config` names, and checks each value against its flag.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Arg, ArgAction};
use toml::Value;

use super::{CONFIG_FLAG, is_switch, settings_command};
use crate::files;

/// The file's values as they would be written on the command line, by the id of their flag.
pub type FileValues = BTreeMap<String, Vec<String>>;

pub fn read(file: &Path) -> anyhow::Result<FileValues> {
    parse(&files::read_text(file)?, file.parent().unwrap_or(file))
}

/// Parses the file's text. Relative paths in it are resolved against `directory`.
fn parse(text: &str, directory: &Path) -> anyhow::Result<FileValues> {
    let table: toml::Table = text.parse().map_err(|error| syntax_error(text, &error))?;
    let settings = settings_command();
    let mut file_values = FileValues::new();
    for (name, value) in table {
        let id = name.replace('-', "_");
        let flag = settings
            .get_arguments()
            .find(|flag| flag.get_id() == id.as_str() && id != CONFIG_FLAG);
        let Some(flag) = flag else {
            bail!(
                "unknown setting `{name}`; \
                 settings are named after the flags in `zeroshot target serve --help`"
            );
        };
        let values = flag_values(flag, value, directory)
            .with_context(|| format!("invalid value for `{name}`"))?;
        let earlier = file_values.insert(id, values);
        ensure!(earlier.is_none(), "`{name}` is set twice");
    }
    Ok(file_values)
}

/// Describes a syntax error without the parser's excerpt, which may show the database's password.
fn syntax_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let offset = error.span().map_or(0, |span| span.start);
    let text_before = text.get(..offset).unwrap_or_default();
    let line = text_before.matches('\n').count() + 1;
    anyhow!("line {line}: {}", error.message())
}

fn flag_values(flag: &Arg, value: Value, directory: &Path) -> anyhow::Result<Vec<String>> {
    let is_path = flag
        .get_value_names()
        .is_some_and(|names| names[0] == "FILE" || names[0] == "DIR");
    let text = match value {
        Value::Boolean(is_on) if is_switch(flag) => return Ok(vec![is_on.to_string()]),
        _ if is_switch(flag) => bail!("write `true` or `false`, without quotes"),
        Value::Array(items) if matches!(flag.get_action(), ArgAction::Append) => {
            let mut values = Vec::new();
            for item in items {
                values.extend(flag_values(flag, item, directory)?);
            }
            return Ok(values);
        }
        Value::String(text) if text.is_empty() => bail!("it is empty; leave the line out"),
        Value::String(path) if is_path && path.starts_with('~') => {
            bail!("write the path out, without `~`")
        }
        Value::String(path) if is_path => directory.join(path).display().to_string(),
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        other => bail!("it cannot be a TOML {}", other.type_str()),
    };
    check_value(flag, &text)?;
    Ok(vec![text])
}

/// Checks a value with its flag's own parser.
fn check_value(flag: &Arg, value: &str) -> anyhow::Result<()> {
    let argument = format!("--{}={value}", flag.get_long().unwrap_or_default());
    let Err(error) = settings_command().try_get_matches_from([argument]) else {
        return Ok(());
    };
    // The lines after the first are advice about the command line.
    let message = error.to_string();
    let first_line = message.lines().next().unwrap_or_default();
    bail!("{}", first_line.trim_start_matches("error: "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_of(text: &str) -> String {
        format!("{:#}", parse(text, Path::new("/etc")).unwrap_err())
    }

    #[test]
    fn values_become_those_of_flags_with_paths_relative_to_the_file() {
        let text = "max-runs = 4\nno_auth = true\nallow-source-folder = ['git', '/srv']";
        let values = parse(text, Path::new("/etc")).unwrap();
        assert_eq!(values["max_runs"], ["4"]);
        assert_eq!(values["no_auth"], ["true"]);
        assert_eq!(values["allow_source_folder"], ["/etc/git", "/srv"]);
    }

    #[test]
    fn an_error_names_the_setting() {
        assert!(error_of("max-rums = 4").starts_with("unknown setting `max-rums`"));
        assert!(error_of("max-runs = 0").starts_with("invalid value for `max-runs`"));
        assert_eq!(
            error_of("max-runs = 1\nmax_runs = 2"),
            "`max_runs` is set twice"
        );
    }

    #[test]
    fn a_syntax_error_does_not_quote_the_file() {
        let error = error_of("max-runs = 4\ndatabase = postgres://user:hunter2@host");
        assert!(error.starts_with("line 2: "), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
