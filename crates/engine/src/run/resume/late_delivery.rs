//! Works out the run that delivers a finished run's files.
//!
//! That run has the same process with a delivery, and inherits every result. So it starts at the
//! delivery, and admission and the engine check its approval as they do for any other run.

use std::sync::Arc;

use zeroshot_protocol::approval::{ACCEPTED, Approval};
use zeroshot_protocol::follow_up::DeliverMode;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::text::Name;

use super::ReplayedRun;
use crate::add_delivery::{self, WithDelivery};
use crate::check::{self, Admitted};
use crate::run::node_config::Role;
use crate::run::trace::{Trace, TraceEvent};
use crate::run::{ResumeState, Run};
use crate::value::fill_defaults;

/// Why a finished run's files cannot be delivered.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotDeliverable {
    #[error(
        "the run's files lack approval, because {0}. `zeroshot apply` still gives you the change"
    )]
    NotApproved(String),
    #[error("this delivery cannot be added to the run's process: {0}")]
    Unsupported(String),
}

impl ReplayedRun {
    /// Returns the process and the state of a run that delivers this one's files.
    pub fn into_delivery(
        mut self,
        mode: DeliverMode,
    ) -> Result<(Arc<Admitted>, ResumeState), NotDeliverable> {
        let mut admitted = self.run.admitted.clone();
        let mut state = self.take_common_state();
        state.conversations = self.run.conversations.for_later_run();
        self.inherit_results(&mut state, &[]);
        let tree = state
            .workspace_state
            .as_ref()
            .map(|files| files.tree.clone());
        let tree = tree.ok_or_else(|| not_approved("the run has recorded none"))?;
        let earlier = delivery_of(&admitted);
        if let Some((name, _)) = &earlier {
            state.results.pop_if(|last| last.key.node == *name);
        }

        let mut unchanged = start_with_results(&admitted, &state);
        let end = match (&earlier, unchanged.trace.take_events().pop()) {
            (Some((name, _)), _) if unchanged.is_about_to_deliver() => name.clone(),
            (None, Some(TraceEvent::ReachedSucceed(name))) => name,
            _ => {
                return Err(not_approved(
                    "the run has not passed all of its checks; `zeroshot resume` goes on with it",
                ));
            }
        };
        let is_same_mode = earlier.as_ref().is_some_and(|(_, own)| *own == Some(mode));
        if !is_same_mode {
            let extended = add_delivery::add(&admitted, &end, mode);
            let extended = extended.map_err(NotDeliverable::Unsupported)?;
            adapt_results(&mut state, &extended);
            let approvals = match &admitted.plan().require_approval {
                None if earlier.is_none() => unchanged.possible_approvals(&tree)?,
                stated => vec![stated.clone()],
            };
            admitted = admit_with_strictest(extended, approvals, &admitted)?;
        }
        let delivering = start_with_results(&admitted, &state);
        if !delivering.is_about_to_deliver() || delivering.missing_approval(&tree).is_some() {
            return Err(not_approved("a required check has not accepted them"));
        }
        Ok((admitted, state))
    }
}

impl Run {
    fn is_about_to_deliver(&self) -> bool {
        matches!(&self.pending[..], [only] if self.is_delivery(&only.visit.key.node))
    }

    /// Returns the rules that the verdicts on `tree` satisfy, strictest first. A process with
    /// branches or a quorum also has routes on which the strictest does not hold.
    fn possible_approvals(&self, tree: &ObjectId) -> Result<Vec<Option<Approval>>, NotDeliverable> {
        let is_judge = |name: &Name| {
            let config = &self.node_configs[name];
            let can_accept = config.has_label(&Default::default(), ACCEPTED).is_some();
            config.role == Role::Verifier && !config.is_writer && can_accept
        };
        let mut accepting = Vec::new();
        let mut is_accepted = false;
        for verdict in self.verdicts.values().filter(|one| is_judge(&one.node)) {
            let node = &verdict.node;
            if self.node_configs[node].has_label(&verdict.signals, ACCEPTED) != Some(true) {
                continue;
            }
            if verdict.tree != *tree {
                return Err(not_approved(format!(
                    "they were changed after `{node}` judged"
                )));
            }
            is_accepted = true;
            accepting.extend(
                verdict
                    .item
                    .is_empty()
                    .then(|| Approval::Verifier(node.clone())),
            );
        }
        if !is_accepted {
            return Err(not_approved(
                "no check has accepted them; use a process that has one",
            ));
        }
        let judges = self.admitted.graph().executables().map(|node| &node.name);
        let judges = judges.filter(|name| is_judge(name)).cloned();
        let judges = Vec::from_iter(judges.map(Approval::Verifier));
        let any_judge = Approval::panel(judges, Some(1.into()));
        Ok(vec![Approval::panel(accepting, None), any_judge, None])
    }
}

/// Returns the name and the mode of the process's delivery. A comment has no mode.
fn delivery_of(admitted: &Admitted) -> Option<(Name, Option<DeliverMode>)> {
    let mut nodes = admitted.graph().executables();
    nodes.find_map(|node| Some((node.name.clone(), node.worker.delivery()?.mode())))
}

/// Returns a run that has taken all the inherited results that it can.
fn start_with_results(admitted: &Arc<Admitted>, state: &ResumeState) -> Run {
    let mut run = Run::new(admitted.clone(), state.clone());
    run.trace = Trace::enabled();
    run.start_graph();
    run
}

/// Makes the inherited results fit the graph that has the new delivery.
fn adapt_results(state: &mut ResumeState, extended: &WithDelivery) {
    if extended.has_new_loop {
        let results = state.results.iter_mut().map(|result| &mut result.key);
        for key in results.chain(&mut state.extended_loops) {
            key.iterations.insert(0, 0);
        }
    }
    let delivery = &extended.delivery;
    for inherited in &mut state.results {
        if let Ok(answer) = &mut inherited.result
            && inherited.key.node == delivery.name
        {
            fill_defaults(&delivery.output, &mut answer["output"]);
        }
    }
}

/// Admits the process with the first of the `approvals` that holds on every route.
fn admit_with_strictest(
    extended: WithDelivery,
    approvals: Vec<Option<Approval>>,
    earlier: &Admitted,
) -> Result<Arc<Admitted>, NotDeliverable> {
    let mut problem = String::new();
    for approval in approvals {
        let mut plan = extended.plan.clone();
        plan.require_approval = approval;
        match check::admit(extended.graph.clone(), plan, earlier.input().clone()) {
            Ok(admitted) => return Ok(Arc::new(admitted)),
            Err(errors) => problem = errors.to_string(),
        }
    }
    Err(NotDeliverable::Unsupported(problem))
}

fn not_approved(cause: impl Into<String>) -> NotDeliverable {
    NotDeliverable::NotApproved(cause.into())
}
