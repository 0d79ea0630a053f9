//! `zeroshot run`.

mod source;

use std::path::PathBuf;

use serde_json::json;
use uuid::Uuid;
use zeroshot_engine::check::Admitted;
use zeroshot_protocol::api::{Logs, RunGet, RunLogs, RunRef, RunSubmit, RunWatch, Watch};
use zeroshot_protocol::ids::RunId;

use zeroshot_protocol::status::{RunResult, Status};
use zeroshot_protocol::submission::{Environment, Submission, Submit, requirements};
use zeroshot_protocol::text::Label;

use self::source::{Resolved, SourceArgs};
use crate::definition::Definition;
use crate::failure::Coded;
use crate::follow::Follower;
use crate::output::{self, Output};
use crate::targets::{Target, TargetArg};
use crate::{files, secrets};

/// Secrets are read from this command's environment, by the names that the plan declares.
/// Ctrl-C stops following the run, and the run goes on.
#[derive(clap::Args)]
pub struct Args {
    /// What to call the run
    #[arg(long)]
    title: Label,
    #[command(flatten)]
    definition: Definition,
    /// The `setup` and `startup` hooks, `variables`, and the hooks' `connections`
    #[arg(long, value_name = "FILE")]
    environment: Option<PathBuf>,
    /// Use no hooks or variables, which is also the default
    #[arg(long, conflicts_with = "environment")]
    no_environment: bool,
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    source: SourceArgs,
    /// Makes a repeat of this command return the first run, and not start another
    #[arg(long, value_name = "KEY")]
    submission_key: Option<Label>,
    /// Return once the run is queued
    #[arg(short, long)]
    detach: bool,
    /// Check the graph, plan and input, and submit nothing
    #[arg(long)]
    validate_only: bool,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let admitted = self.definition.admit()?;
        let environment =
            self.environment.as_ref().map(|file| files::read("environment", file)).transpose()?;
        if self.validate_only {
            if let Err(unsupported) = zeroshot_runner::check_support(
                admitted.graph(),
                admitted.plan(),
                !self.source.no_source,
            ) {
                output::note(format_args!(
                    "zeroshot: a target would refuse this run: {unsupported}"
                ));
            }
            return output
                .show(&json!({"valid": true}), |_| "The graph, plan and input are valid.".into());
        }
        let target = self.target.resolve()?;
        let source = self.source.resolve().await?;
        let described = source.as_ref().map(|resolved| resolved.source.to_string());
        let is_dirty = source.as_ref().is_some_and(|source| source.is_dirty);
        output.show(
            &json!({"dirty": is_dirty, "source": described, "target": target.name}),
            |_| {
                let caution =
                    if is_dirty { "\nYour uncommitted changes are not part of it." } else { "" };
                format!(
                    "Starting from {}.{caution}",
                    described.as_deref().unwrap_or("an empty folder")
                )
            },
        )?;
        let submit = self.request(&admitted, environment, source)?;
        // Made now, so that Ctrl-C cannot leave the user unsure whether the run started.
        let follower = Follower::new(&target)?.has_answered();
        let run = target.call_until_answered::<RunSubmit>(&submit).await?;
        output.show(&run, |run| format!("Submitted the run {}.", run.run_id))?;
        if self.detach { Ok(()) } else { follow(follower, &target, run, output).await }
    }

    fn request(
        &self,
        admitted: &Admitted,
        environment: Option<Environment>,
        source: Option<Resolved>,
    ) -> anyhow::Result<Submit> {
        let mut runtime = admitted.plan().clone();
        // A key that is meant for the user's proxy must not go to the provider's own address.
        let is_public = |name: &str| {
            environment.as_ref().is_some_and(|environment| environment.variables.contains_key(name))
        };
        runtime.complete_connections(|name| secrets::named(name).is_some() && !is_public(name));
        let (source, git_credentials) =
            source.map(|resolved| (resolved.source, resolved.credentials)).unzip();
        let fresh_key = || format!("cli-{}", Uuid::new_v4().simple()).parse();
        Ok(Submit {
            run_id: Some(RunId::generate()),
            connections: secrets::from_environment(&requirements(
                &runtime,
                environment.as_ref(),
                None,
            )),
            git_credentials: git_credentials.flatten(),
            github_token: None,
            submission: Submission {
                title: self.title.clone(),
                graph: admitted.graph().clone(),
                initial_input: admitted.input().clone(),
                runtime,
                environment,
                source,
                submission_key: self.submission_key.clone().map_or_else(fresh_key, Ok)?,
            },
        })
    }
}

/// People see the log, which tells the whole story. Programs get the changes of status.
async fn follow(
    mut follower: Follower<'_>,
    target: &Target,
    run: RunRef,
    output: Output,
) -> anyhow::Result<()> {
    let run_id = &run.run_id;
    let mut last: Option<Status> = None;
    if output.is_for_people {
        let params = |from_cursor| Logs { run_id: run_id.clone(), from_cursor, execution: None };
        if follower
            .follow::<RunLogs>(None, params, |event| output::line(output::log_line(&event)))
            .await?
        {
            last = Some(target.call::<RunGet>(&run).await?.status);
        }
    } else {
        let params = |from_cursor| Watch { run_id: run_id.clone(), from_cursor };
        let followed = follower.follow::<RunWatch>(None, params, |event| {
            output.show(&event, |_| String::new())?;
            last = Some(event.status);
            Ok(())
        });
        followed.await?;
    }
    match last.as_ref().and_then(|status| Some((status, status.result()?))) {
        Some((status, RunResult::Failed { .. })) => {
            Err(Coded("run.failed", format!("the run {}", output::in_full(status))).into())
        }
        Some((_, RunResult::Succeeded { output: value }))
            if output.is_for_people && !value.is_null() =>
        {
            output::line(format_args!("{value:#}"))
        }
        Some(_) => Ok(()),
        None => {
            output::note(format_args!(
                "The run goes on. See it with `zeroshot logs {run_id} --target {}`.",
                target.name
            ));
            Ok(())
        }
    }
}
