//! Begins an execution, unless a missing approval or a stall must end the run first.

use zeroshot_ledger::{Conversation, Decision, EngineReason, Turn, TurnId};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::time::Timestamp;

use super::Run;
use super::execution::{Attempt, Execution};
use super::node_config::{NodeConfig, Role};
use super::node_instance::NodeInstance;
use super::trace::{CheckpointState, TraceEvent};
use crate::interpreter::Visit;

impl Run {
    pub(super) fn begin_execution(&mut self, now: Timestamp, mut attempt: Attempt) {
        let config = self.node_configs.get(&attempt.visit.key.node).cloned();
        let id = ExecutionId(self.last_execution_id + 1);
        let (Some(config), Some(checkpoint)) = (config, self.checkpoint_state(id, now)) else {
            self.fail_internally("the run has no workspace");
            return;
        };
        let tree = checkpoint.tree.clone();
        if let Some((reason, cause)) = self.reason_not_to_begin(config.role, &tree) {
            self.fail_run(reason, Some(&cause));
            return;
        }

        self.last_execution_id = id.0;
        self.trace_checkpoint(&attempt.visit, checkpoint);
        let key = &attempt.visit.key;
        let begin = Decision::Begin {
            execution: id,
            node: key.node.clone(),
            rounds: key.iterations.iter().map(|index| index + 1).collect(),
            item: key.map_indices.clone(),
            attempt: attempt.number,
            input: attempt.visit.input.clone(),
        };
        self.track_delivery(&begin);
        self.decisions.push(begin);

        let reached_at = *attempt.reached_at.get_or_insert(now);
        let turn = self.first_turn(id, &attempt, &config, tree, reached_at);
        let execution = Execution::new(attempt, config, turn);
        if execution.config.role == Role::Recheck {
            self.start_recheck(execution);
        } else {
            self.live.insert(id, execution);
        }
    }

    /// Returns the state to which a resume from `execution` goes back, if the run has a workspace.
    pub(super) fn checkpoint_state(
        &self,
        execution: ExecutionId,
        now: Timestamp,
    ) -> Option<CheckpointState> {
        let workspace_state = self.workspace_state.as_ref()?;
        Some(CheckpointState {
            execution,
            at: now,
            tree: workspace_state.tree.clone(),
            base: workspace_state.base.clone(),
            delivery_state: self.delivery_state.clone(),
        })
    }

    pub(super) fn trace_checkpoint(&mut self, visit: &Visit, state: CheckpointState) {
        let config = self.node_configs.get(&visit.key.node);
        self.trace.record(|| TraceEvent::ExecutionBegan {
            key: visit.key.clone(),
            fork_path: visit.fork_path.clone(),
            is_writer: config.is_some_and(|config| config.is_writer),
            state,
        });
    }

    fn first_turn(
        &mut self,
        execution: ExecutionId,
        attempt: &Attempt,
        config: &NodeConfig,
        tree: ObjectId,
        reached_at: Timestamp,
    ) -> Turn {
        let instance = attempt.instance();
        let is_delivery = config.role == Role::Delivery;
        Turn {
            id: TurnId {
                execution,
                number: 0,
            },
            node: instance.node.clone(),
            input: attempt.visit.input.clone(),
            tree,
            reached_at,
            timeout: config.timeout,
            parking: None,
            was_interrupted: false,
            conversation: self.conversation_for(execution, &instance, config),
            correction: None,
            delivery_state: self.delivery_state.clone().filter(|_| is_delivery),
            reproductions: self.reproductions_of(&instance),
            reproduction_run: None,
            has_reviewers: !config.later_reviewers.is_empty(),
            test_records: self.test_records_for(&instance),
            additions: self.additions_for(config),
            earlier_findings: self.findings.of(&instance),
            remote_changes: self
                .task
                .remote_changes
                .clone()
                .filter(|_| config.is_worker()),
            summary: self.task.summary.clone().filter(|_| is_delivery),
            coauthor_logins: if is_delivery {
                self.task.coauthor_logins()
            } else {
                Vec::new()
            },
        }
    }

    fn conversation_for(
        &mut self,
        execution: ExecutionId,
        instance: &NodeInstance,
        config: &NodeConfig,
    ) -> Conversation {
        if let Some(resumed) = self.conversations.resume(instance, config) {
            return resumed;
        }
        let Some(inherited) = self.conversations.inherit(&instance.node, execution) else {
            return Conversation {
                opened_by: execution,
                ..Conversation::default()
            };
        };
        let usage = inherited.usage;
        self.decisions
            .push(Decision::InheritConversation { execution, usage });
        inherited
    }

    /// Returns the reason and the cause with which the run fails, if a node with this role must not
    /// begin on `tree`.
    fn reason_not_to_begin(
        &mut self,
        role: Role,
        tree: &ObjectId,
    ) -> Option<(EngineReason, String)> {
        let stall = match role {
            Role::Delivery => {
                let cause = self.missing_approval(tree)?;
                return Some((EngineReason::ApprovalMissing, cause));
            }
            Role::Step => self.stall_detector.as_mut()?.check_before_repair()?,
            Role::Verifier | Role::Recheck => {
                self.stall_detector.as_ref()?.check_before_review(tree)?
            }
        };
        // While other work is running, the tree is not the result of a single repair.
        self.live
            .is_empty()
            .then_some((EngineReason::NoProgress, stall))
    }
}
