//! The flags that say what a trigger runs, and when.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::ArgGroup;
use clap::builder::TypedValueParser;
use zeroshot_protocol::budget::Span;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::source::{Branch, Repository};
use zeroshot_protocol::text::Label;
use zeroshot_protocol::triggers::{
    DEFAULT_RUNS_PER_HOUR, MentionWord, TriggerDefinition, TriggerEvent,
};

use crate::args::{BudgetArgs, text_or_stdin};
use crate::files;
use crate::profiles::{ProfileScope, ProfileSelector};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("event").required(true)))]
pub struct DefinitionArgs {
    /// The profile to run, which must be stored on the target. Its scope may be user or org
    #[arg(long, value_name = "[SCOPE:]NAME")]
    profile: ProfileSelector,
    /// The repository to work on: `owner/name` on GitHub, or a Git URL
    #[arg(long)]
    repository: Repository,
    /// The branch to start from [default: the repository's default branch]
    #[arg(long)]
    branch: Option<Branch>,
    /// The stored connection that holds the Git credentials [default: the one for the repository's
    /// host]
    #[arg(long, value_name = "KEY")]
    source_connection: Option<ConnectionKey>,
    /// Fire at the times of a five-field cron expression, such as '30 4 * * 1-5'
    #[arg(long, value_name = "EXPRESSION", group = "event")]
    cron: Option<String>,
    /// The time zone of the cron expression, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with_all = ["every", "label", "mention"])]
    time_zone: Option<String>,
    /// Fire at a fixed interval, such as 6h
    #[arg(long, value_name = "TIME", group = "event")]
    every: Option<Span>,
    /// Fire when someone with write access adds this label to an issue or a pull request
    #[arg(long, group = "event")]
    label: Option<Label>,
    /// Fire when someone with write access writes this word, such as @zeroshot, in a new issue or a
    /// comment
    #[arg(long, value_name = "WORD", group = "event")]
    mention: Option<MentionWord>,
    /// How often to ask the forge for labels or mentions. A webhook makes it ask at once [default: 1m]
    #[arg(long, value_name = "TIME", conflicts_with_all = ["cron", "every"])]
    poll: Option<Span>,
    /// The bots whose labels and mentions count
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["cron", "every"])]
    allow_bot: Vec<Label>,
    /// What to do, or `-` to read that from stdin. For a label or a mention, it comes before the
    /// issue's text
    #[arg(long, value_name = "TEXT")]
    task: Option<String>,
    /// A file with further fields of each run's input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The most runs that the trigger starts in any hour. It skips any further firing
    #[arg(long, value_name = "N", default_value_t = DEFAULT_RUNS_PER_HOUR)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..).try_map(NonZeroU32::try_from))]
    max_runs_per_hour: NonZeroU32,
    #[command(flatten)]
    limits: BudgetArgs,
}

impl DefinitionArgs {
    pub fn into_definition(self) -> anyhow::Result<TriggerDefinition> {
        let profile_scope = match self.profile.scope {
            None => None,
            Some(ProfileScope::Stored(owner)) => owner,
            Some(ProfileScope::Repo | ProfileScope::Local) => bail!(
                "a trigger runs a profile that its target stores; store it with `zeroshot profile set`"
            ),
        };
        let poll = self.poll;
        let on = match (self.cron, self.every, self.label, self.mention) {
            (Some(expression), ..) => TriggerEvent::Cron {
                expression,
                time_zone: self.time_zone,
            },
            (_, Some(interval), ..) => TriggerEvent::Every { interval },
            (_, _, Some(label), _) => TriggerEvent::Label { label, poll },
            (.., Some(word)) => TriggerEvent::Mention { word, poll },
            _ => bail!("give one of `--cron`, `--every`, `--label` and `--mention`"),
        };
        let task = self.task.as_deref().map(text_or_stdin).transpose();
        Ok(TriggerDefinition {
            on,
            profile: self.profile.name,
            profile_scope,
            repository: self.repository,
            branch: self.branch,
            connection: self.source_connection,
            task: task.context("cannot read the task from stdin")?,
            input: files::read_optional("input", self.input.as_deref())?.unwrap_or_default(),
            budget: self.limits.budget(),
            max_runs_per_hour: self.max_runs_per_hour,
            allowed_bots: self.allow_bot,
        })
    }
}
