//! `zeroshot run`.

mod choice;
pub mod outcome;
mod source;
mod task;
mod working_copy;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use uuid::Uuid;
use zeroshot_engine::check::Admitted;
use zeroshot_engine::document::Document;
use zeroshot_protocol::api::{ProfileRun, RunRef, RunSubmit};
use zeroshot_protocol::graph::{Delivery, Graph};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::profiles::{ProfileRef, SubmitProfile};
use zeroshot_protocol::submission::{Environment, Submission, Submit};
use zeroshot_protocol::text::{Label, single_line};

use self::choice::Choice;
use self::source::{Resolved, SourceArgs};
use crate::definition::{self, ProcessArgs};
use crate::failure;
use crate::files;
use crate::follow::Follower;
use crate::local::checkout::{LocalArgs, Mode};
use crate::local::{Local, logins};
use crate::output::{self, Output};
use crate::profile;
use crate::secrets;
use crate::targets::{Target, TargetArg};
use crate::usage::BudgetArgs;

const MAX_TITLE_BYTES: usize = 200;

/// Each connection that the plan declares is a stored one, if you may use that.
/// Otherwise its variables are read from this command's environment.
/// Ctrl-C stops following the run, and the run goes on.
#[derive(clap::Args)]
pub struct Args {
    /// What to do, in words. It is the input's `task`
    task: Option<String>,
    /// What to call the run [default: the task's first line]
    #[arg(long)]
    title: Option<Label>,
    #[command(flatten)]
    process: ProcessArgs,
    /// The graph's input, such as {"task": "..."}
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Take the input and the source from this issue or pull request
    #[arg(long, value_name = "URL", conflicts_with_all = ["no_source", "task"])]
    task_from: Option<String>,
    /// A profile. Its scope may be repo, local, user or org [default, with no graph: the default profile]
    #[arg(long, value_name = "[SCOPE:]NAME")]
    profile: Option<profile::Reference>,
    /// The `setup` and `startup` hooks, `variables`, and the hooks' `connections`
    #[arg(long, value_name = "FILE")]
    environment: Option<PathBuf>,
    /// Use no hooks or variables, not even a profile's
    #[arg(long, conflicts_with = "environment")]
    no_environment: bool,
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    source: SourceArgs,
    /// Use the secrets in this command's environment, even where a connection is stored
    #[arg(long)]
    prefer_env_secrets: bool,
    /// Makes a repeat of this command return the first run, and not start another
    #[arg(long, value_name = "KEY")]
    submission_key: Option<Label>,
    /// Return once the run is queued
    #[arg(short, long)]
    detach: bool,
    /// Check the graph, plan and input, and submit nothing
    #[arg(long)]
    validate_only: bool,
    #[command(flatten)]
    local: LocalArgs,
    #[command(flatten)]
    limits: BudgetArgs,
}

/// A run that is checked, and has yet to be given its source.
struct Draft {
    title: Label,
    admitted: Admitted,
    choice: Choice,
    /// In place of its profile's.
    environment: Option<Environment>,
}

impl Args {
    pub async fn execute(mut self, output: Output) -> anyhow::Result<()> {
        if !self.validate_only {
            self.target.refuse_key_without_target()?;
        }
        let choice = Choice::make(
            &mut self.process,
            self.profile.as_ref(),
            &self.target,
            self.source.cwd.as_deref(),
        )
        .await?;
        let (draft, source) = self.draft(choice).await?;
        if self.validate_only {
            let admitted = &draft.admitted;
            if let Err(unsupported) = zeroshot_executor::check_support(
                admitted.graph(),
                admitted.plan(),
                !self.source.no_source,
            ) {
                failure::warn(format_args!(
                    "zeroshot: a target would refuse this run: {unsupported}"
                ));
            }
            return output.show(&json!({"valid": true}), |_| {
                "The graph, plan and input are valid.".into()
            });
        }
        let target = self.target.resolve()?;
        let (follower, run) = match &target {
            Target::Local(local) => {
                self.start_here((local, &target), draft, source, output)
                    .await?
            }
            Target::Served { name, .. } => {
                ensure!(
                    !self.local.is_given(),
                    "`--worktree` and `--include-uncommitted` are for local runs; leave them or the target out"
                );
                let source = if source.is_some() {
                    source
                } else {
                    self.source.resolve(&target).await?
                };
                announce(source.as_ref(), name, output)?;
                // Made now, so that Ctrl-C cannot leave the user unsure whether the run started.
                (
                    Follower::new(&target)?,
                    self.submit(&target, RunId::generate(), draft, source, output)
                        .await?,
                )
            }
        };
        output.show(&run, |RunRef { run_id }| {
            match target.local().and_then(|local| local.folder_of(run_id)) {
                Some(folder) => format!("Started the run {run_id} in {}.", folder.display()),
                None if target.local().is_some() => {
                    format!("Started the run {run_id} in a workspace of its own.")
                }
                None => format!("Submitted the run {run_id}."),
            }
        })?;
        if self.detach {
            Ok(())
        } else {
            outcome::follow(follower.has_answered(), &target, run, output).await
        }
    }

    /// With the source, if the task has one.
    async fn draft(&self, choice: Choice) -> anyhow::Result<(Draft, Option<Resolved>)> {
        let mut input = self
            .input
            .as_ref()
            .map(|file| files::document("input", file))
            .transpose()?;
        let (mut title, mut source) = (None, None);
        if let Some(url) = &self.task_from {
            let (task, resolved) = self
                .source
                .of_task(&self.target.resolve()?, url, self.prefer_env_secrets)
                .await?;
            input = Some(task::input(
                &task,
                &choice.process.graph.initial_input,
                input,
            )?);
            (title, source) = (Some(task.title), Some(resolved));
        }
        if let Some(words) = &self.task {
            input = Some(task::in_words(words, input)?);
        }
        let input: Document = input.context(
            "say what to do, as in `zeroshot run \"let users export CSV\"`, or give `--input`",
        )?;
        let title = title.or(input.value["task"]
            .as_str()
            .and_then(|task| Some(task.trim().lines().next()?.into())));
        let title = self
            .title
            .clone()
            .or(title.and_then(|title| single_line(&title, MAX_TITLE_BYTES).parse().ok()));
        let admitted = definition::admit(&choice.process, &input)?;
        let environment = match &self.environment {
            Some(file) => Some(files::read("environment", file)?),
            None => self.no_environment.then(Environment::default),
        };
        Ok((
            Draft {
                title: title.context("give the run a `--title`")?,
                admitted,
                choice,
                environment,
            },
            source,
        ))
    }

    async fn start_here<'a>(
        &self,
        (local, target): (&Local, &'a Target),
        draft: Draft,
        source: Option<Resolved>,
        output: Output,
    ) -> anyhow::Result<(Follower<'a>, RunRef)> {
        let hooks = draft
            .environment
            .as_ref()
            .or(draft.choice.environment.as_ref());
        ensure!(
            hooks.is_none_or(|hooks| *hooks
                == Environment {
                    variables: hooks.variables.clone(),
                    ..Default::default()
                }),
            "a local run uses this machine as it is, and has no hooks; pass `--no-environment`, or name a `--target`"
        );
        logins::check_agents(draft.admitted.plan())?;
        let (graph, mut checkout) = (draft.admitted.graph(), None);
        let mut source = match source {
            None if self.source.is_working_copy() => {
                let checkout = checkout.insert(self.local.checkout(
                    self.source.cwd.as_deref(),
                    self.source.revision.as_ref(),
                    graph.executables().any(|node| node.worker.delivers_files()),
                )?);
                self.source
                    .of_checkout(checkout, deliveries(graph).next().is_some())?
            }
            None => self.source.resolve(target).await?,
            source => source,
        };
        let needs_forge = deliveries(graph).any(|delivery| delivery != Delivery::Push);
        let git_ca = source
            .as_mut()
            .map(|source| self.source.lend_own_git(source, needs_forge))
            .transpose()?
            .flatten();
        let follower = Follower::new(target)?;
        let submit = async |id| self.submit(target, id, draft, source, output).await;
        let key = self.submission_key.as_ref();
        let run: RunRef = local
            .admit(key, checkout.as_ref(), git_ca.as_deref(), submit)
            .await?;
        if let Some(checkout) = checkout {
            if checkout.mode == Mode::OwnWorkspace && checkout.includes_uncommitted {
                local.wait_for_uncommitted_edits(&run.run_id).await?;
            } else if output.is_for_people && checkout.leaves_out_edits() {
                output::line("Your uncommitted changes are not part of this run.")?;
            }
        }
        Ok((follower, run))
    }

    async fn submit(
        &self,
        target: &Target,
        run_id: RunId,
        draft: Draft,
        source: Option<Resolved>,
        output: Output,
    ) -> anyhow::Result<RunRef> {
        let Draft {
            title,
            admitted,
            choice,
            environment,
        } = draft;
        let hooks = environment.as_ref().or(choice.environment.as_ref());
        let connections =
            secrets::for_run(admitted.plan().clone(), hooks, target.local().is_some());
        let sent: Vec<_> = connections
            .values()
            .flat_map(|values| values.keys())
            .map(|name| name.as_str())
            .collect();
        if output.is_for_people {
            // Whose graph is given which of the user's secrets.
            choice
                .origin
                .iter()
                .try_for_each(|origin| output::line(format_args!("Using the profile {origin}.")))?;
            if !sent.is_empty() {
                let note = match self.prefer_env_secrets {
                    true => "",
                    false => " A stored connection that you may use comes first.",
                };
                let names = sent.join(", ");
                output::line(format_args!("Sending {names} from your environment.{note}"))?;
            }
        }
        let (source, git_credentials) = source
            .map(|resolved| (resolved.source, resolved.credentials))
            .unzip();
        let (git_credentials, github_token) = (git_credentials.flatten(), None);
        let fresh_key = || format!("cli-{}", Uuid::new_v4().simple()).parse();
        let submission_key = self.submission_key.clone().map_or_else(fresh_key, Ok)?;
        let (run_id, initial_input, budget) =
            (Some(run_id), admitted.input().clone(), self.limits.budget());
        if let Some(info) = choice.served {
            let profile = ProfileRef {
                scope: info.scope,
                name: info.name,
            };
            let submit = SubmitProfile {
                run_id,
                profile,
                title,
                initial_input,
                environment,
                source,
                budget,
                submission_key,
                connections,
                git_credentials,
                github_token,
                prefer_sent_secrets: self.prefer_env_secrets,
            };
            return target.call_until_answered::<ProfileRun>(&submit).await;
        }
        let (graph, runtime, environment) = (
            admitted.graph().clone(),
            admitted.plan().clone(),
            environment.or(choice.environment),
        );
        let submission = Submission {
            title,
            graph,
            initial_input,
            runtime,
            environment,
            source,
            budget,
            submission_key,
        };
        let submit = Submit {
            run_id,
            submission,
            connections,
            git_credentials,
            github_token,
            prefer_sent_secrets: self.prefer_env_secrets,
        };
        target.call_until_answered::<RunSubmit>(&submit).await
    }
}

fn deliveries(graph: &Graph) -> impl Iterator<Item = Delivery> {
    graph
        .executables()
        .filter_map(|node| node.worker.delivery())
}

fn announce(source: Option<&Resolved>, target: &str, output: Output) -> anyhow::Result<()> {
    let (described, is_dirty) = (
        source.map(|resolved| resolved.source.to_string()),
        source.is_some_and(|source| source.is_dirty),
    );
    output.show(
        &json!({"dirty": is_dirty, "source": described, "target": target}),
        |_| {
            let caution = if is_dirty {
                "\nYour uncommitted changes are not part of it."
            } else {
                ""
            };
            format!(
                "Starting from {}.{caution}",
                described.as_deref().unwrap_or("an empty folder")
            )
        },
    )
}
