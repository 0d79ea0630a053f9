//! Decides which results a run keeps when it is resumed with another process.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::text::Name;

use crate::check::Admitted;
use crate::interpreter::VisitKey;
use crate::run::Run;
use crate::run::resume_state::ResumeState;

/// The process that replaces a run's own.
pub struct ChangedProcess {
    pub admitted: Arc<Admitted>,
    /// Whether every verifier counts as changed, as it does in another environment.
    pub repeats_verifiers: bool,
}

impl ChangedProcess {
    /// Removes the results that this process must produce again. The engine then also repeats
    /// whatever follows them.
    pub(super) fn drop_outdated_results(&self, earlier: &Admitted, state: &mut ResumeState) {
        let earlier_visits = Vec::from_iter(state.results.iter().map(|result| result.key.clone()));
        let changed = self.drop_results_of_changed_nodes(earlier, state);
        self.drop_outdated_final_checks(&earlier_visits, &changed, state);
    }

    /// Returns the names of the changed nodes. Their earlier rounds are kept, since those lead the
    /// graph to the latest round, but they no longer approve anything.
    fn drop_results_of_changed_nodes(
        &self,
        earlier: &Admitted,
        state: &mut ResumeState,
    ) -> HashSet<Name> {
        let plans = [earlier, &self.admitted].map(|one| one.plan().clone());
        let [old_plan, new_plan] = plans.map(RuntimePlan::without_provider_connections);
        let old = definitions(earlier, &old_plan);
        let new = definitions(&self.admitted, &new_plan);
        let repeats_verifiers = self.repeats_verifiers
            || old_plan.keep_ignored != new_plan.keep_ignored
            || old_plan.deliver_ignored != new_plan.deliver_ignored;
        let changed = old.iter().filter(|(name, definition)| {
            new.get(*name) != Some(definition) || repeats_verifiers && definition.0.is_verifier()
        });
        let changed: HashSet<Name> = changed.map(|(name, _)| (*name).clone()).collect();
        let answers_alike = |name: &Name| {
            let [old, new] = [&old, &new].map(|all| all.get(name));
            old.map(|(node, _)| node.answer_type()) == new.map(|(node, _)| node.answer_type())
        };

        let mut has_later_round = HashSet::new();
        state.results.reverse();
        state.results.retain_mut(|result| {
            let key = &result.key;
            if !changed.contains(&key.node) {
                return true;
            }
            result.verdict = None;
            let is_latest = has_later_round.insert((key.node.clone(), key.map_indices.clone()));
            !is_latest && answers_alike(&key.node)
        });
        state.results.reverse();
        state
            .reproductions
            .retain(|entry| !changed.contains(&entry.reviewer.node));
        changed
    }

    /// Tries the new graph on the kept results, and looks at the checks that it takes last. Those
    /// that have changed, or that judged older files, must run again.
    ///
    /// For example, a loop took two rounds because one reviewer rejected the first. Without that
    /// reviewer, the other verdicts of round one would end the loop, with the files of round two.
    fn drop_outdated_final_checks(
        &self,
        earlier_visits: &[VisitKey],
        changed: &HashSet<Name>,
        state: &mut ResumeState,
    ) {
        let mut trial = Run::new(self.admitted.clone(), state.clone());
        let reused = trial.start_graph();
        let reused = Vec::from_iter(reused.iter().map(|(key, _)| key));
        let next = Vec::from_iter(trial.pending.iter().map(|attempt| &attempt.visit.key));
        let is_step = |key: &VisitKey| {
            let config = trial.node_configs.get(&key.node);
            config.is_some_and(|config| config.is_writer)
        };
        let skips_a_round = earlier_visits.iter().any(|key| {
            let is_reached = reused.contains(&key) || next.contains(&key);
            is_step(key) && !is_reached && reused.iter().any(|other| other.node == key.node)
        });
        // Otherwise those checks only lead to a step that followed them before, too.
        if !skips_a_round && next.iter().any(|key| is_step(key)) {
            return;
        }
        let latest_first = reused.iter().copied().rev();
        let final_checks = Vec::from_iter(latest_first.take_while(|key| !is_step(key)));
        let tree = state.workspace_state.as_ref().map(|files| &files.tree);
        state.results.retain(|result| {
            let verdict = result.verdict.as_ref();
            let is_outdated = changed.contains(&result.key.node)
                || verdict.is_some_and(|verdict| Some(&verdict.tree) != tree);
            !(is_outdated && final_checks.contains(&&result.key))
        });
    }
}

/// Returns each node with its binding, in which an agent's lane is spelt out.
fn definitions<'a>(
    admitted: &'a Admitted,
    plan: &RuntimePlan,
) -> HashMap<&'a Name, (&'a Executable, Option<Binding>)> {
    let definition = |node: &'a Executable| {
        let mut binding = plan.nodes.get(&node.name).cloned();
        if let Some(agent) = binding.as_mut().and_then(Binding::agent_mut) {
            agent.lane = Some(plan.lane_of(agent));
        }
        (&node.name, (node, binding))
    };
    admitted.graph().executables().map(definition).collect()
}
