//! Remembers the agents' conversations, and what each has been told already.

use std::collections::HashMap;

use serde_json::Value;
use zeroshot_ledger::Conversation;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::text::Name;

use super::node_config::NodeConfig;
use super::node_instance::NodeInstance;

/// How many workers' conversations are kept for a run that continues this one.
const MAX_KEPT_WORKERS: usize = 8;

#[derive(Default)]
pub(super) struct Conversations {
    /// Those that agents with the session scope `node_instance` resume at their next visit, each
    /// with the value that `write_count` had when it was put here.
    resumable: HashMap<NodeInstance, (Conversation, u64)>,
    /// The last conversation of each worker, oldest first.
    of_workers: Vec<(Name, Conversation)>,
    /// Those of an earlier run's workers that have not had a visit in this run.
    inherited: Vec<(Name, Conversation)>,
    /// How many visits have written to the graph's state.
    write_count: u64,
    /// The value of `write_count` at the last write to each field of the state.
    last_writes: HashMap<Name, u64>,
}

impl Conversations {
    pub fn new(inherited: Vec<(Name, Conversation)>) -> Self {
        Self {
            inherited,
            ..Self::default()
        }
    }

    /// Takes the conversation that a node resumes from its previous visit.
    ///
    /// An input that was written since then counts as new, even if its value is the same: a check
    /// may well reject twice with the same message.
    pub fn resume(&mut self, instance: &NodeInstance, config: &NodeConfig) -> Option<Conversation> {
        let (mut conversation, stored_at) = self.resumable.remove(instance)?;
        if let Some(Value::Object(known)) = conversation.briefing.as_mut().map(|one| &mut one.input)
        {
            for (input_field, state_field) in &config.input_sources {
                if self.last_writes.get(state_field) > Some(&stored_at) {
                    known.remove(input_field.as_str());
                }
            }
        }
        Some(conversation)
    }

    /// Takes the conversation that a worker had in the run that this one continues.
    pub fn inherit(&mut self, node: &Name, opened_by: ExecutionId) -> Option<Conversation> {
        let index = self.inherited.iter().position(|(name, _)| name == node)?;
        Some(Conversation {
            opened_by,
            ..self.inherited.remove(index).1
        })
    }

    pub fn keep_for_next_visit(&mut self, instance: NodeInstance, conversation: Conversation) {
        let entry = (conversation, self.write_count);
        self.resumable.insert(instance, entry);
    }

    pub fn keep_for_later_run(&mut self, worker: &Name, conversation: &Conversation) {
        self.of_workers.retain(|(name, _)| name != worker);
        if self.of_workers.len() == MAX_KEPT_WORKERS {
            self.of_workers.remove(0);
        }
        // The later run may work elsewhere, so it gives the whole job again.
        let conversation = Conversation {
            briefing: None,
            archive: None,
            ..conversation.clone()
        };
        self.of_workers.push((worker.clone(), conversation));
    }

    pub fn record_writes(&mut self, config: &NodeConfig) {
        self.write_count += 1;
        for field in &config.written_fields {
            self.last_writes.insert(field.clone(), self.write_count);
        }
    }

    pub fn record_archives(&mut self, archives: &[(ExecutionId, ObjectId)]) {
        for (_, conversation) in &mut self.of_workers {
            let found = archives
                .iter()
                .find(|(id, _)| *id == conversation.opened_by);
            conversation.archive = found.map(|(_, archive)| archive.clone());
        }
    }

    /// Forgets the conversations whose files were lost with the run's machine.
    pub fn forget(&mut self) {
        self.resumable.clear();
        self.of_workers.clear();
    }

    /// Returns the executions that opened the conversations which may be resumed.
    pub fn openers(&self) -> impl Iterator<Item = ExecutionId> {
        let resumable = self.resumable.values().map(|(one, _)| one.opened_by);
        resumable.chain(self.of_workers().map(|(_, opened_by)| opened_by))
    }

    pub fn of_workers(&self) -> impl Iterator<Item = (&Name, ExecutionId)> {
        let kept = self.of_workers.iter();
        kept.map(|(worker, conversation)| (worker, conversation.opened_by))
    }

    /// Returns what a run that continues this one inherits.
    pub fn for_later_run(&self) -> Vec<(Name, Conversation)> {
        [&self.inherited[..], &self.of_workers].concat()
    }
}
