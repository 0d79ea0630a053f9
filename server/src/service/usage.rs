//! Reports what a run has used, and checks a new run against budgets and daily limits.

use std::sync::Arc;

use zeroshot_ledger::history;
use zeroshot_protocol::api::{RunGetUsage, RunRef};
use zeroshot_protocol::budget::{Budget, Quota};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::usage::{Amount, RunUsage};
use zeroshot_store::Definition;

use super::errors::forbidden;
use super::state::Service;
use crate::auth::{Authorized, Caller};
use crate::budget::BudgetTracker;

impl Service {
    pub async fn usage(
        self: Arc<Self>,
        caller: Authorized<RunGetUsage>,
        RunRef { run_id }: RunRef,
    ) -> Result<RunUsage, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        let _permit = self.history_permits.acquire().await;
        let history = self.store.history(run.number).await?;
        Ok(RunUsage {
            run_id,
            total: run.summary.usage.unwrap_or_default(),
            executions: history::agent_usage(&history),
        })
    }

    /// Checks that a new or resumed run's limits can be enforced, and that no daily limit is used
    /// up.
    pub(super) async fn check_daily_limits(
        &self,
        caller: &Caller,
        run: &Definition,
    ) -> Result<(), Error> {
        let graph = run.admitted.graph();
        let plan = run.admitted.plan();
        if plan.nodes.values().all(|binding| binding.agent().is_none()) {
            return Ok(());
        }
        let mut tracker = BudgetTracker::new(caller.team(), caller.user(), run);
        tracker.refresh(&self.store, Amount::default()).await?;
        self.check_agents(graph, plan, tracker.limits())?;
        if let Some(reason) = tracker.exhausted_daily_limit() {
            let message =
                format!("{reason}; try again after midnight UTC, or ask an admin for more");
            return Err(Error::new(Code::DailyLimit, message));
        }
        Ok(())
    }

    pub(super) fn check_agents(
        &self,
        graph: &Graph,
        plan: &RuntimePlan,
        limits: [Quota; 2],
    ) -> Result<(), Error> {
        let checked = self
            .machine
            .agent_registry
            .check(graph, plan, limits[0], limits[1]);
        checked.map_err(|unsupported| Error::new(Code::RunUnsupported, unsupported))
    }
}

pub(super) fn check_budget(
    caller: &Caller,
    requested: &Budget,
    plan: &RuntimePlan,
) -> Result<(), Error> {
    if caller.is_limited_to_profiles() && requested.raises(&plan.budget) {
        return Err(forbidden(
            "this key is limited to profiles, and can only lower their `budget`",
        ));
    }
    Ok(())
}
