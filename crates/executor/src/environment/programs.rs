//! Gives a run the programs that its image lacks, and checks that its agents can run there.

use std::collections::BTreeSet;

use zeroshot_error::{Error, Result};
use zeroshot_ledger::Abort;
use zeroshot_protocol::plan::{Binding, Connections, Harness};
use zeroshot_sandbox::Containers;
use zeroshot_sandbox::job::{CommandSpec, Job, Role};

use super::RunEnvironment;
use super::hooks::HookOutput;
use crate::error::RunError;

impl RunEnvironment {
    /// Returns the needed programs that the image lacks, and the bundle that has them.
    pub(super) async fn supply_programs(
        &self,
        containers: &dyn Containers,
        image: &str,
    ) -> Result<(Vec<String>, Option<String>)> {
        let run = &self.run;
        let mut needed = self.agent_programs();
        needed.extend(["bash", "git"].map(String::from));
        let mut missing = containers.missing_programs(&run.spec.run, image).await?;
        if let Some(source) = &run.spec.source
            && missing.iter().any(|name| name == "git-lfs")
            && run.repository.uses_lfs(&source.revision).await?
        {
            needed.insert("git-lfs".into());
        }
        missing.retain(|name| needed.contains(name));
        // Pi is not in the bundle, since it needs the image's Node.js.
        if missing.iter().all(|name| name == "pi") {
            return Ok((missing, None));
        }
        match containers
            .prepare_bundle(&run.spec.run, image, &run.events)
            .await
        {
            Ok(bundle) => Ok((missing, Some(bundle))),
            Err(error) if error.kind().is_retryable() => Err(error),
            // A hook may still install what the run needs.
            Err(error) => {
                let names = missing.join(", ");
                let warning =
                    format!("The image lacks {names}, which cannot be supplied: {error:#}");
                run.events.warn(warning).await;
                Ok((missing, None))
            }
        }
    }

    /// Fails unless each agent that the image lacks starts, now that the hooks have run. A
    /// reviewer's CLI must not fail only after the work has been paid for.
    pub async fn check_agents(&self, image: Option<String>) -> Result<(), RunError> {
        let environment = self.run.environment();
        let mut programs = self.agent_programs();
        programs.retain(|name| environment.missing_programs.contains(name));
        for program in programs {
            let job = self
                .jobs
                .describe(Role::Node, format!("setup.{program}"), image.clone());
            let checked = self.check_agent(&job, &program).await;
            self.jobs.remove(&job.name).await?;
            checked.map_err(RunError::with_reason(Abort::AgentUnavailable))?;
        }
        Ok(())
    }

    async fn check_agent(&self, job: &Job, program: &str) -> Result<()> {
        let command = CommandSpec {
            command: [program, "--version"].map(Into::into).into(),
            environment: self.jobs.variables(&Connections::default()),
            ..CommandSpec::default()
        };
        self.start_hook(job, command).await?;
        let mut output = HookOutput::default();
        let started = self.follow_hook(job, &mut output, &self.run.ending).await;
        let needs = if program == "pi" {
            "npm and Node.js 22.19 or later, as `node:22` has"
        } else {
            "the C and C++ libraries of GNU, as Debian, Ubuntu and Fedora have and Alpine does not"
        };
        started.map_err(|cause: Error| {
            cause.context(format!(
                "`{program}` does not run in the run's image; it needs {needs}"
            ))
        })
    }

    /// Returns the built-in agent CLIs that the plan names, also as fallbacks.
    fn agent_programs(&self) -> BTreeSet<String> {
        let plan = &self.run.spec.plan;
        let agents = plan.nodes.values().filter_map(Binding::agent);
        let choices = agents.flat_map(|agent| plan.choices(agent));
        let harnesses = choices.map(|choice| choice.harness);
        let built_in = harnesses.filter(|harness| !matches!(harness, Harness::Adapter(_)));
        built_in.map(|harness| harness.to_string()).collect()
    }
}
