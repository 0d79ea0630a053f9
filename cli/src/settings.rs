//! Makes each flag of `target serve` a variable and a line of a TOML file as well, on every
//! command that has it. A flag wins over a variable, and that over the file.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Parser};
use toml::Value;

use crate::files;
use crate::serve;

/// The id of the flag that names the file.
const CONFIG: &str = "config";

/// By the flag's id.
type Lines = BTreeMap<String, Vec<String>>;

pub fn parse<Cli: Parser>(arguments: &[OsString]) -> anyhow::Result<Cli> {
    let mut matches = extend(Cli::command(), &Lines::new()).try_get_matches_from(arguments)?;
    if let Some(file) = config_file(&matches) {
        let lines = read(file);
        let lines =
            lines.with_context(|| format!("cannot read the settings in {}", file.display()))?;
        matches = extend(Cli::command(), &lines).try_get_matches_from(arguments)?;
    }
    Ok(Cli::from_arg_matches(&matches)?)
}

fn config_file(matches: &ArgMatches) -> Option<&PathBuf> {
    match matches.subcommand() {
        Some((_, inner)) => config_file(inner),
        None => matches.try_get_one(CONFIG).ok()?,
    }
}

fn settings() -> Command {
    serve::Args::augment_args(Command::new("settings").no_binary_name(true))
}

fn extend(command: Command, lines: &Lines) -> Command {
    if !command.get_arguments().any(|flag| flag.get_id() == CONFIG) {
        return command.mut_subcommands(|inner| extend(inner, lines));
    }
    let settings = settings();
    command.mut_args(|mut flag| {
        if !settings
            .get_arguments()
            .any(|setting| setting.get_id() == flag.get_id())
        {
            return flag;
        }
        let variable = format!("ZEROSHOT_{}", flag.get_id().as_str().to_uppercase());
        // Compose gives an empty string for a variable that is not set.
        if env::var_os(&variable).is_none_or(|value| !value.is_empty()) {
            flag = flag.env(variable).hide_env_values(true);
        }
        if is_switch(&flag) {
            flag = flag.value_parser(BoolishValueParser::new());
        }
        match lines.get(flag.get_id().as_str()) {
            Some(values) => flag.default_values(values.clone()),
            None => flag,
        }
    })
}

fn read(file: &Path) -> anyhow::Result<Lines> {
    let text = files::text(File::open(file)?)?;
    // Without the parser's excerpt, which may show the database's password.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text
            .get(..error.span().map_or(0, |span| span.start))
            .unwrap_or_default();
        anyhow!(
            "line {}: {}",
            before.matches('\n').count() + 1,
            error.message()
        )
    })?;
    let (settings, folder) = (settings(), file.parent().unwrap_or(file));
    let mut lines = Lines::new();
    for (name, value) in table {
        let id = name.replace('-', "_");
        let flag = settings
            .get_arguments()
            .find(|flag| flag.get_id() == &*id && id != CONFIG);
        let flag = flag.with_context(|| {
            format!(
                "`{name}` is no setting; each is named as a flag in `zeroshot target serve --help`"
            )
        })?;
        let values = values(flag, value, folder).with_context(|| format!("`{name}` is wrong"))?;
        ensure!(lines.insert(id, values).is_none(), "`{name}` is set twice");
    }
    Ok(lines)
}

fn values(flag: &Arg, value: Value, folder: &Path) -> anyhow::Result<Vec<String>> {
    let is_path = flag
        .get_value_names()
        .is_some_and(|names| names[0] == "FILE" || names[0] == "DIR");
    let text = match value {
        Value::Boolean(is_on) if is_switch(flag) => return Ok(vec![is_on.to_string()]),
        _ if is_switch(flag) => bail!("write `true` or `false`, without quotes"),
        Value::Array(items) if matches!(flag.get_action(), ArgAction::Append) => {
            let each = items.into_iter().map(|item| values(flag, item, folder));
            return Ok(each.collect::<anyhow::Result<Vec<_>>>()?.concat());
        }
        Value::String(text) if text.is_empty() => bail!("it is empty; leave the line out"),
        Value::String(path) if is_path && path.starts_with('~') => {
            bail!("write the path out, without `~`")
        }
        Value::String(path) if is_path => folder.join(path).display().to_string(),
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        other => bail!("it cannot be a TOML {}", other.type_str()),
    };
    let as_flag = format!("--{}={text}", flag.get_long().unwrap_or_default());
    if let Err(error) = settings().try_get_matches_from([as_flag]) {
        bail!(
            "{}",
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        );
    }
    Ok(vec![text])
}

fn is_switch(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::SetTrue)
}
