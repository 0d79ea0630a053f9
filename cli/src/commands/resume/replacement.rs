//! The corrected process with which `zeroshot resume` goes on.

use zeroshot_engine::short::DeliveryMode;
use zeroshot_protocol::api::{RunGetProcess, RunRef};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::resume::{NewProcess, RunProcess, SubmittedProcess};
use zeroshot_protocol::submission::ConnectionValues;

use crate::args::{EnvironmentArgs, ProcessArgs, TargetArgs, print_warnings};
use crate::commands::run::selected_process::SelectedProcess;
use crate::local::environment;
use crate::profiles::ProfileSelector;
use crate::secrets;
use crate::successor::Predecessor;

#[derive(clap::Args)]
#[command(next_help_heading = "Going on with a corrected process")]
pub struct ReplacementArgs {
    #[command(flatten)]
    process: ProcessArgs,
    /// The profile to go on with. Its scope may be repo, local, user or org
    #[arg(long, value_name = "[SCOPE:]NAME")]
    profile: Option<ProfileSelector>,
    #[command(flatten)]
    environment: EnvironmentArgs,
}

/// A new process keeps none of the run's secrets, so it comes with its own.
pub struct Replacement {
    pub process: NewProcess,
    pub connections: ConnectionValues,
    pub git_credentials: Option<GitCredentials>,
}

impl ReplacementArgs {
    /// Returns `None` if the run keeps its process.
    pub async fn load(
        &mut self,
        location: &TargetArgs,
        earlier: &Predecessor<'_>,
    ) -> anyhow::Result<Option<Replacement>> {
        let Predecessor {
            target, project, ..
        } = earlier;
        let run = &earlier.summary.run.header;
        let environment_override = self.environment.read()?;
        let names_process = self.process.is_given() || self.profile.is_some();
        if !names_process && environment_override.is_none() {
            return Ok(None);
        }
        let run_id = run.run_id.clone();
        let uses_users_tools = target
            .local_runs()
            .is_some_and(|runs| !runs.uses_docker(&run_id));
        let SubmittedProcess {
            mut process,
            is_own,
        } = target.call::<RunGetProcess>(&RunRef { run_id }).await?;
        anyhow::ensure!(
            is_own || names_process,
            "someone else chose this run's process, which would get your secrets; also name one \
             that you trust, with `--graph`, `--template` or `--profile`"
        );
        let mut server_profile = None;
        if names_process {
            anyhow::ensure!(
                self.process.names_a_graph() || self.profile.is_some(),
                "name the process that these flags change, with `--graph`, `--template` or `--profile`"
            );
            self.process.earlier_delivery = Some(DeliveryMode::of(&process.graph));
            let profile = self.profile.as_ref();
            let selected =
                SelectedProcess::select(&mut self.process, profile, location, project.as_deref());
            let selected = selected.await?;
            print_warnings(&selected.process.check()?);
            server_profile = selected.server_profile;
            let mut runtime = selected.process.plan;
            let mut environment = selected.environment;
            // A stored profile is complete, whereas flags may have added to a file.
            if self.process.names_a_graph() {
                keep_required_checks(&process.runtime, &mut runtime);
                environment.get_or_insert(process.environment);
            }
            process = RunProcess {
                graph: selected.process.graph,
                runtime,
                environment: environment.unwrap_or_default(),
            };
        }
        if uses_users_tools {
            environment::check_agents_are_installed(&process.runtime)?;
        }

        let environment = environment_override.clone().unwrap_or(process.environment);
        let connections = secrets::for_run(
            process.runtime.clone(),
            Some(&environment),
            uses_users_tools,
        );
        let git_credentials = earlier.git_credentials(is_own, DeliveryMode::of(&process.graph))?;
        let process = match server_profile {
            Some(profile) => NewProcess::Profile {
                profile,
                environment: environment_override,
            },
            None => NewProcess::Graph {
                graph: Box::new(process.graph),
                runtime: Box::new(process.runtime),
                environment: Some(environment),
            },
        };
        Ok(Some(Replacement {
            process,
            connections,
            git_credentials,
        }))
    }
}

/// Makes a delivery that names no CI checks wait for those that the earlier one waited for.
fn keep_required_checks(earlier: &RuntimePlan, plan: &mut RuntimePlan) {
    let required = earlier.nodes.values().find_map(|binding| match binding {
        Binding::GitDelivery { checks, .. } => checks.clone().filter(|names| !names.is_empty()),
        _ => None,
    });
    for binding in plan.nodes.values_mut() {
        if let Binding::GitDelivery { checks, .. } = binding {
            *checks = checks.take().or_else(|| required.clone());
        }
    }
}
