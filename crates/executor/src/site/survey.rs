//! What is still there of a run that a server takes up again.

use std::collections::HashSet;
use std::fs;

use anyhow::Context;
use zeroshot_ledger::{Fact, Prepared, Turn};

use super::RunExecutor;
use zeroshot_host::folders;
use zeroshot_host::platform::boot_id;
use zeroshot_sandbox::job::{Exit, Job, Role, State};

const MARK: &str = "private/site";

impl RunExecutor {
    /// `EnvironmentLost` or `Lost`, if either has happened. What cannot be told now, as with Docker away,
    /// each turn finds out for itself.
    pub async fn survey(&self, prepared: &Prepared, turns: Vec<&Turn>) -> Option<Fact> {
        // Files are not synced as agents write them, so after a reboot none can be trusted.
        let is_marked =
            fs::read_to_string(self.folder.join(MARK)).is_ok_and(|mark| mark == prepared.site);
        let is_this_boot = boot_id().is_ok_and(|boot| prepared.site.starts_with(&boot));
        if !is_marked
            || !is_this_boot
            || self.lacks_local_workspace()
            || !self.has_its_services().await.ok()?
        {
            return Some(Fact::EnvironmentLost);
        }
        let mut executions = Vec::new();
        for turn in &turns {
            let state = self
                .runner
                .sandbox
                .state(&self.place_of(turn, None).job)
                .await
                .ok()?;
            executions.extend((state == State::Ended(Exit::Lost)).then_some(turn.id.execution));
        }
        self.sweep(&turns).await;
        (!executions.is_empty()).then_some(Fact::Lost { executions })
    }

    /// Removes what a server had not yet released when it died, such as a verifier's services. What
    /// cannot be removed now goes with the run.
    async fn sweep(&self, live: &[&Turn]) {
        let live: HashSet<_> = live
            .iter()
            .flat_map(|turn| [turn.id.to_string(), turn.id.execution.to_string()])
            .collect();
        for job in self.jobs() {
            let owner = job.split('.').next().unwrap_or_default();
            if ![Role::Setup.name(), Role::Startup.name()].contains(&owner) && !live.contains(owner)
            {
                let _ = self.remove_job(&job).await;
            }
        }
        let _ = folders::remove(self.copies.spare_folder()).await;
    }

    /// Gives this preparation a name by which `survey` knows it.
    pub(super) fn mark(&self) -> anyhow::Result<String> {
        let site = format!(
            "{} {}",
            boot_id().context("cannot read the boot id")?,
            uuid::Uuid::new_v4()
        );
        fs::write(self.folder.join(MARK), &site).context("cannot mark the run's folder")?;
        Ok(site)
    }

    pub(super) async fn has_its_services(&self) -> anyhow::Result<bool> {
        match self.services() {
            Some(services) => Ok(self.runner.sandbox.state(&services).await? == State::Running),
            None => Ok(true),
        }
    }

    pub(super) fn services(&self) -> Option<Job> {
        self.brief
            .environment
            .startup
            .as_ref()
            .map(|_| self.job(Role::Startup, Role::Startup.name().into(), None))
    }
}
