//! What runs have used, and whether a new one may use more.

use std::sync::Arc;

use zeroshot_ledger::history;
use zeroshot_protocol::api::{RunGetUsage, RunRef};
use zeroshot_protocol::budget::{Budget, Quota};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::usage::{Amount, RunUsage};

use super::{Service, forbidden};
use crate::allowance::BudgetTracker;
use crate::auth::{Authorized, Caller};
use zeroshot_store::Definition;

impl Service {
    pub async fn usage(
        self: Arc<Self>,
        caller: Authorized<RunGetUsage>,
        RunRef { run_id }: RunRef,
    ) -> Result<RunUsage, Error> {
        let run = self.find(&caller, &run_id).await?;
        let _permit = self.history_permits.acquire().await;
        let history = self.store.history(run.number).await?;
        Ok(RunUsage {
            run_id,
            total: run.summary.usage.unwrap_or_default(),
            executions: history::agent_usage(&history),
        })
    }

    /// For every run, resumed ones too.
    pub(super) async fn check_allowance(
        &self,
        caller: &Caller,
        run: &Definition,
    ) -> Result<(), Error> {
        let (graph, plan) = (run.admitted.graph(), run.admitted.plan());
        if plan.nodes.values().all(|binding| binding.agent().is_none()) {
            return Ok(());
        }
        let mut allowance = BudgetTracker::new(caller.team(), caller.name(), run);
        allowance.refresh(&self.store, Amount::default()).await?;
        self.check_agents(graph, plan, allowance.limits())?;
        allowance.exhaustion().map_or(Ok(()), |why| {
            Err(Error::new(
                Code::DailyLimit,
                format!("{why}; try again after midnight UTC, or ask an admin for more"),
            ))
        })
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
    asked: &Budget,
    plan: &RuntimePlan,
) -> Result<(), Error> {
    if caller.is_held_to_profiles() && asked.raises(&plan.budget) {
        return Err(forbidden(
            "this key is limited to profiles, and can only lower their `budget`",
        ));
    }
    Ok(())
}
