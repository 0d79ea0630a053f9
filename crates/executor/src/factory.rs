//! Lets the scheduler create and remove runs on this machine.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use zeroshot_error::Result;
use zeroshot_host::directories;
use zeroshot_ledger::WorkspaceState;
use zeroshot_protocol::ids::RunId;

use crate::api::{DriverLink, Executor, ExecutorFactory, RunSpec};
use crate::context::RunContext;
use crate::machine::Machine;
use crate::run_executor::RunExecutor;

#[async_trait]
impl ExecutorFactory for Machine {
    fn create(
        self: Arc<Self>,
        spec: RunSpec,
        workspace: Option<&WorkspaceState>,
        driver: Arc<dyn DriverLink>,
    ) -> Result<Arc<dyn Executor>> {
        let run = RunContext::new(self, spec, workspace, driver)?;
        Ok(Arc::new(RunExecutor::new(Arc::new(run), workspace)))
    }

    async fn check(&self) -> Result<()> {
        self.sandbox.check().await
    }

    fn check_space_for(&self, bytes: u64) -> Result<()> {
        Ok(self.disk.check_space_for(bytes)?)
    }

    async fn list_runs(&self) -> Result<BTreeSet<RunId>> {
        let mut runs = self.runs_with_directories()?;
        runs.extend(self.sandbox.list_runs().await?);
        Ok(runs)
    }

    async fn remove_run(&self, run: &RunId) -> Result<()> {
        let removed = self.remove_jobs_and_files(run).await;
        removed.and(self.repair_editable_installs(run).await)
    }

    async fn remove_snapshots(&self, run: &RunId) -> Result<()> {
        directories::remove(self.repository_of(run)).await
    }
}
