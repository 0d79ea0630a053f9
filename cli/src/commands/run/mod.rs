//! `zeroshot run`: starts a run, and follows it.
//!
//! The command selects a process, builds and checks the input, resolves the source, and submits the
//! run to a server or starts it locally. Ctrl-C stops only the following, and the run continues.

mod attachments;
mod held_out;
mod input;
pub mod selected_process;
mod source;
pub mod working_copy;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use uuid::Uuid;
use zeroshot_engine::check::Admitted;
use zeroshot_protocol::api::{ProfileRun, RunRef, RunSubmit};
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::profiles::SubmitProfile;
use zeroshot_protocol::submission::{ConnectionValues, Submission, Submit};
use zeroshot_protocol::text::Label;

use self::attachments::{Attachments, upload_parts};
use self::selected_process::SelectedProcess;
use self::source::{ResolvedSource, SourceArgs};
use crate::args::{BudgetArgs, CommitArgs, EnvironmentArgs, ProcessArgs, TargetArgs, admit};
use crate::follow::Follower;
use crate::local::project::{LocalRunArgs, Project, WorkspaceMode};
use crate::local::{LocalRuns, NewLocalRun, environment};
use crate::output::{self, Output};
use crate::profiles::ProfileSelector;
use crate::target::Target;
use crate::{commit_identity, files, run_progress, secrets};

#[derive(clap::Args)]
pub struct Args {
    /// What to do, in plain words, or `-` to read that from stdin. It becomes the `task` field of
    /// the input
    task: Option<String>,
    /// A file that every node can read under $ZEROSHOT_ATTACHMENTS, and that is never delivered.
    /// Repeat the flag for more, up to 100 MiB in all
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// A folder of tests that no agent can read. It is laid over the repository for `tests` gates
    /// alone, and the worker learns only the names of those that fail
    #[arg(long, value_name = "FOLDER")]
    held_out: Option<PathBuf>,
    /// The run's title [default: the task's first line]
    #[arg(long)]
    title: Option<Label>,
    #[command(flatten)]
    process: ProcessArgs,
    #[command(flatten)]
    commit: CommitArgs,
    /// A file with the graph's input, such as {"task": "..."}
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Take the input and the source from this issue or pull request
    #[arg(long, value_name = "URL", conflicts_with_all = ["no_source", "task"])]
    task_from: Option<String>,
    /// The profile to run. Its scope may be repo, local, user or org [default: the default profile,
    /// unless a graph is given]
    #[arg(long, value_name = "[SCOPE:]NAME")]
    profile: Option<ProfileSelector>,
    #[command(flatten)]
    environment: EnvironmentArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    /// Wait until these runs have succeeded, and then start from the branch as it is. It needs a target
    #[arg(
        long,
        value_name = "RUN,...",
        value_delimiter = ',',
        conflicts_with = "revision"
    )]
    after: Vec<RunId>,
    /// Use the secrets in this command's environment even if a stored connection could be used
    #[arg(long)]
    prefer_env_secrets: bool,
    /// An idempotency key. Repeating the command with the same key returns the first run instead of
    /// starting another
    #[arg(long, value_name = "KEY")]
    submission_key: Option<Label>,
    /// Return as soon as the run is queued, without following it
    #[arg(short, long)]
    detach: bool,
    /// Check the graph, plan and input, and submit nothing
    #[arg(long)]
    validate_only: bool,
    #[command(flatten)]
    local: LocalRunArgs,
    #[command(flatten)]
    limits: BudgetArgs,
}

/// A run that has passed its checks, and has not been submitted yet.
pub struct RunDraft {
    title: Label,
    admitted: Admitted,
    selected: SelectedProcess,
    /// The environment from the flags, which replaces the profile's.
    environment_override: Option<Environment>,
    attachments: Attachments,
    /// The archive of the held-out tests, which is empty if there are none.
    held_out: Vec<u8>,
    /// The source, once it is resolved. Only `--task-from` resolves it before the run is checked.
    source: Option<ResolvedSource>,
}

impl RunDraft {
    fn environment(&self) -> Option<&Environment> {
        let from_profile = self.selected.environment.as_ref();
        self.environment_override.as_ref().or(from_profile)
    }

    fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        let nodes = self.admitted.graph().executables();
        nodes.filter_map(|node| node.worker.delivery())
    }
}

impl Args {
    pub async fn execute(mut self, output: Output) -> anyhow::Result<()> {
        if self.validate_only {
            let draft = self.prepare().await?;
            return self.report_valid(&draft, output);
        }
        self.target.refuse_key_without_target()?;
        let draft = self.prepare().await?;
        let target = self.target.resolve()?;
        let (follower, run) = self.start(&target, draft, output).await?;
        output.show(&run, |run| format_started(&target, &run.run_id))?;
        if self.detach {
            return Ok(());
        }
        run_progress::follow(follower, &target, &run.run_id, output).await
    }

    /// Selects the process, and checks it with the run's input.
    pub async fn prepare(&mut self) -> anyhow::Result<RunDraft> {
        let selected = SelectedProcess::select(
            &mut self.process,
            self.profile.as_ref(),
            &self.target,
            self.source.cwd.as_deref(),
        );
        let selected = selected.await?;
        self.build_draft(selected).await
    }

    pub async fn start<'a>(
        &self,
        target: &'a Target,
        draft: RunDraft,
        output: Output,
    ) -> anyhow::Result<(Follower<'a>, RunRef)> {
        let (follower, run) = match target {
            Target::Local(runs) => self.start_locally(target, runs, draft, output).await?,
            Target::Server { name, .. } => {
                self.start_on_server(target, name, draft, output).await?
            }
        };
        Ok((follower.retry_first_connection(), run))
    }

    /// Builds the run's input and title, and checks the process with that input.
    async fn build_draft(&self, selected: SelectedProcess) -> anyhow::Result<RunDraft> {
        let mut input = match &self.input {
            Some(file) => Some(files::read_document("input", file)?),
            None => None,
        };
        let mut forge_title = None;
        let mut source = None;
        if let Some(url) = &self.task_from {
            let target = self.target.resolve()?;
            let (task, resolved) = self
                .source
                .resolve_task(&target, url, self.prefer_env_secrets)
                .await?;
            let input_type = &selected.process.graph.initial_input;
            input = Some(input::from_forge_task(&task, input_type, input)?);
            forge_title = Some(task.title);
            source = Some(resolved);
        }
        if let Some(task) = &self.task {
            input = Some(input::from_text(&input::read_task(task)?, input)?);
        }
        let input = input.context(
            "say what to do, as in `zeroshot run \"let users export CSV\"`, or give `--input`",
        )?;
        let admitted = admit(&selected.process, &input)?;
        self.commit.options().complete_from(admitted.plan())?;
        let default_title = default_title(forge_title.as_deref(), input.value["task"].as_str());
        let title = self.title.clone().or(default_title);
        let held_out = match &self.held_out {
            Some(folder) => held_out::read(folder, self.source.cwd.as_deref(), admitted.plan())?,
            None => Vec::new(),
        };
        Ok(RunDraft {
            held_out,
            title: title.context("give the run a `--title`")?,
            admitted,
            selected,
            environment_override: self.environment.read()?,
            attachments: Attachments::open(&self.attach)?,
            source,
        })
    }

    fn report_valid(&self, draft: &RunDraft, output: Output) -> anyhow::Result<()> {
        let admitted = &draft.admitted;
        let has_source = !self.source.no_source;
        if let Err(unsupported) =
            zeroshot_executor::check_support(admitted.graph(), admitted.plan(), has_source)
        {
            output::warn(format_args!(
                "zeroshot: a target would refuse this run: {unsupported}"
            ));
        }
        output.show(&json!({"valid": true}), |_| {
            "The graph, plan and input are valid.".into()
        })
    }

    async fn start_on_server<'a>(
        &self,
        target: &'a Target,
        target_name: &str,
        mut draft: RunDraft,
        output: Output,
    ) -> anyhow::Result<(Follower<'a>, RunRef)> {
        ensure!(
            !self.local.is_given(),
            "`--worktree`, `--include-uncommitted` and `--runner` are for local runs; \
             leave them or the target out"
        );
        if draft.source.is_none() {
            draft.source = self.source.resolve_remote(target).await?;
        }
        // A run that waits for others starts from a later commit than this one.
        if !output.is_text || self.after.is_empty() {
            announce_source(draft.source.as_ref(), target_name, output)?;
        }
        // The follower takes over Ctrl-C before the submission, so that an interruption cannot
        // leave the user unsure whether the run started.
        let follower = Follower::new(target)?;
        let run = self
            .submit(target, RunId::generate(), draft, output)
            .await?;
        Ok((follower, run))
    }

    async fn start_locally<'a>(
        &self,
        target: &'a Target,
        local_runs: &LocalRuns,
        mut draft: RunDraft,
        output: Output,
    ) -> anyhow::Result<(Follower<'a>, RunRef)> {
        ensure!(
            self.after.is_empty(),
            "`--after` needs a target; name one with `--target`, or start this run when `zeroshot watch` \
             has seen the other succeed"
        );
        let uses_docker = self.local.uses_docker();
        if !uses_docker {
            environment::check_agents_are_installed(draft.admitted.plan())?;
        }
        let project = self.resolve_local_source(target, &mut draft).await?;
        let needs_forge = draft
            .deliveries()
            .any(|delivery| delivery != Delivery::Push);
        let git_ca = match &mut draft.source {
            Some(source) => self.source.use_own_git_setup(source, needs_forge)?,
            None => None,
        };
        let follower = Follower::new(target)?;
        let submit = async |run_id| self.submit(target, run_id, draft, output).await;
        let new_run = NewLocalRun {
            submission_key: self.submission_key.as_ref(),
            project: project.as_ref(),
            git_ca: git_ca.as_deref(),
            uses_docker,
        };
        let run: RunRef = local_runs.admit(new_run, submit).await?;
        if let Some(project) = project {
            if project.mode == WorkspaceMode::OwnWorkspace && project.includes_uncommitted {
                local_runs.wait_for_uncommitted_edits(&run.run_id).await?;
            } else if output.is_text && project.leaves_out_edits() {
                output::print_line("Your uncommitted changes are not part of this run.")?;
            }
        }
        Ok((follower, run))
    }

    /// Sets the source of a local run. Returns the user's project, if the run starts from that.
    async fn resolve_local_source(
        &self,
        target: &Target,
        draft: &mut RunDraft,
    ) -> anyhow::Result<Option<Project>> {
        if draft.source.is_some() {
            return Ok(None);
        }
        if !self.source.uses_working_copy() {
            draft.source = self.source.resolve_remote(target).await?;
            return Ok(None);
        }
        let delivers = draft.deliveries().next().is_some();
        let delivers_files = draft.admitted.graph().delivers_files();
        let directory = self.source.cwd.as_deref();
        let revision = self.source.revision.as_ref();
        let project = self.local.project(directory, revision, delivers_files)?;
        draft.source = self.source.resolve_project(&project, delivers)?;
        Ok(Some(project))
    }

    async fn submit(
        &self,
        target: &Target,
        run_id: RunId,
        draft: RunDraft,
        output: Output,
    ) -> anyhow::Result<RunRef> {
        let plan = draft.admitted.plan().clone();
        let environment = draft.environment().cloned();
        let connections = self.secrets_for(target, &draft);
        if output.is_text {
            if let Some(profile) = &draft.selected.profile_description {
                output::print_line(format_args!("Using the profile {profile}."))?;
            }
            secrets::announce(&connections, self.prefer_env_secrets)?;
        }
        let (source, git_credentials) = match draft.source {
            Some(resolved) => (Some(resolved.source), resolved.credentials),
            None => (None, None),
        };
        // Every submission has a key, so that a retry cannot start a second run.
        let submission_key = match &self.submission_key {
            Some(key) => key.clone(),
            None => format!("cli-{}", Uuid::new_v4().simple()).parse()?,
        };
        let initial_input = draft.admitted.input().clone();
        let budget = self.limits.budget();
        let delivery = self.commit.options();
        let commit_identity = match plan.delivery_options() {
            Some(_) => commit_identity::find(target, self.source.cwd.as_deref())?,
            None => None,
        };
        let mut after = Vec::new();
        for earlier in &self.after {
            after.push(target.find_run(earlier.clone()).await?);
        }
        let attachments = draft.attachments.upload(target, &run_id).await?;
        let held_out =
            upload_parts(target, &run_id, "the held-out tests", &draft.held_out[..]).await?;
        if let Some(profile) = draft.selected.server_profile {
            let params = SubmitProfile {
                run_id: Some(run_id),
                profile,
                title: draft.title,
                initial_input,
                environment: draft.environment_override,
                source,
                budget,
                delivery,
                attachments,
                held_out,
                after,
                submission_key,
                connections,
                git_credentials,
                github_token: None,
                commit_identity,
                prefer_sent_secrets: self.prefer_env_secrets,
            };
            return target.call_with_retries::<ProfileRun>(&params).await;
        }
        let submission = Submission {
            title: draft.title,
            graph: draft.admitted.graph().clone(),
            initial_input,
            runtime: plan,
            environment,
            source,
            budget,
            delivery,
            attachments,
            held_out,
            after,
            submission_key,
        };
        let params = Submit {
            run_id: Some(run_id),
            submission,
            connections,
            git_credentials,
            github_token: None,
            commit_identity,
            prefer_sent_secrets: self.prefer_env_secrets,
        };
        target.call_with_retries::<RunSubmit>(&params).await
    }

    /// Returns the secrets that the run declares and that this command's environment has.
    pub fn secrets_for(&self, target: &Target, draft: &RunDraft) -> ConnectionValues {
        let uses_users_tools = target.is_local() && !self.local.uses_docker();
        let plan = draft.admitted.plan().clone();
        secrets::for_run(plan, draft.environment(), uses_users_tools)
    }
}

/// Returns the title of the issue or pull request, or else the first line of the task.
fn default_title(forge_title: Option<&str>, task: Option<&str>) -> Option<Label> {
    let first_line = task.and_then(|task| task.trim().lines().next());
    Label::from_title(forge_title.or(first_line)?)
}

fn announce_source(
    resolved: Option<&ResolvedSource>,
    target_name: &str,
    output: Output,
) -> anyhow::Result<()> {
    let source = resolved.map(|resolved| resolved.source.to_string());
    let is_dirty = resolved.is_some_and(|resolved| resolved.is_dirty);
    let json = json!({"dirty": is_dirty, "source": source, "target": target_name});
    output.show(&json, |_| {
        let source = source.as_deref().unwrap_or("an empty directory");
        let mut text = format!("Starting from {source}.");
        if is_dirty {
            text += "\nYour uncommitted changes are not part of it.";
        }
        text
    })
}

fn format_started(target: &Target, run_id: &RunId) -> String {
    if !target.is_local() {
        return format!("Submitted the run {run_id}.");
    }
    match target.working_directory(run_id) {
        Some(directory) => format!("Started the run {run_id} in {}.", directory.display()),
        None => format!("Started the run {run_id} in a workspace of its own."),
    }
}
