//! Reads a run's executions and usage from what was stored, without the engine.
//!
//! What a run shows therefore never changes when a newer engine would decide differently.

use std::collections::{BTreeMap, HashMap, HashSet};

use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::moment::{Standing, Visit};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{AgentUsage, Tokens, Usage};

use crate::decision::Decision;
use crate::fact::Fact;
use crate::turn::Outcome;

/// A stored fact, and the decisions that the engine made because of it.
#[derive(Debug, Clone, PartialEq)]
pub struct RecordedFact {
    pub at: Timestamp,
    pub fact: Fact,
    pub decisions: Vec<Decision>,
}

/// Lists the run's executions, in the order in which they began.
pub fn executions(history: &[RecordedFact]) -> Vec<Visit> {
    let mut visits = BTreeMap::new();
    for RecordedFact { at, decisions, .. } in history {
        for decision in decisions {
            match decision {
                Decision::Begin {
                    execution,
                    node,
                    rounds,
                    item,
                    attempt,
                    ..
                } => {
                    let visit = Visit {
                        execution: *execution,
                        node: node.clone(),
                        rounds: rounds.clone(),
                        item: item.clone(),
                        attempt: *attempt,
                        began_at: *at,
                        ended_at: None,
                        standing: Standing::Running,
                        labels: Vec::new(),
                        waivers: Vec::new(),
                    };
                    visits.insert(*execution, visit);
                }
                Decision::AwaitApproval { execution, .. } => {
                    visits
                        .entry(*execution)
                        .and_modify(|visit| visit.standing = Standing::Waiting);
                }
                Decision::FinishExecution {
                    execution, ending, ..
                } => {
                    if let Some(visit) = visits.get_mut(execution) {
                        visit.ended_at = Some(*at);
                        visit.standing = ending.standing();
                        visit.labels = ending.labels().into_iter().map(Into::into).collect();
                        if let Ending::Ok { waivers, .. } = ending {
                            visit.waivers.clone_from(waivers);
                        }
                    }
                }
                _ => {}
            }
        }
    }
    visits.into_values().collect()
}

/// Lists what each execution has used in each of its conversations.
pub fn agent_usage(history: &[RecordedFact]) -> Vec<AgentUsage> {
    let mut reader = UsageReader::default();
    for recorded in history {
        reader.read(recorded);
    }
    let mut parts = reader.closed;
    parts.extend(reader.open.into_values().map(|open| open.part));
    parts.sort_by_key(|part| part.execution);
    parts
}

#[derive(Default)]
struct UsageReader {
    /// The node of each execution that has not ended.
    live: HashMap<ExecutionId, Name>,
    /// The executions whose agent has answered, and whose reproductions are being run.
    reproducing: HashSet<ExecutionId>,
    open: BTreeMap<ExecutionId, OpenPart>,
    closed: Vec<AgentUsage>,
    /// The totals at which each node's earlier executions left their conversations.
    conversation_totals: HashMap<Name, Vec<Usage>>,
}

/// One execution's part of a conversation. An agent reports the whole conversation's total.
struct OpenPart {
    part: AgentUsage,
    total_before: Usage,
    total: Usage,
}

impl UsageReader {
    fn read(&mut self, recorded: &RecordedFact) {
        match &recorded.fact {
            Fact::UsageReported {
                execution,
                agent,
                usage_report,
            } => self.add(*execution, agent, usage_report.usage, &recorded.decisions),
            Fact::TurnEnded { execution, report }
                if matches!(
                    report.outcome,
                    Outcome::ConversationLost | Outcome::ContextOverflowed
                ) =>
            {
                self.close(*execution, false);
            }
            _ => {}
        }
        let is_loss = matches!(
            recorded.fact,
            Fact::Lost { .. } | Fact::EnvironmentLost | Fact::Recovered
        );
        for decision in &recorded.decisions {
            match decision {
                Decision::Begin {
                    execution, node, ..
                } => _ = self.live.insert(*execution, node.clone()),
                Decision::InheritConversation { execution, usage } => {
                    if let Some(node) = self.live.get(execution) {
                        let totals = self.conversation_totals.entry(node.clone());
                        totals.or_default().push(*usage);
                    }
                }
                Decision::RunReproduction { execution, .. } => {
                    _ = self.reproducing.insert(*execution)
                }
                Decision::FallBack { execution, .. } => self.close(*execution, false),
                Decision::FinishExecution {
                    execution, ending, ..
                } => {
                    // An agent that vanished may have used more than it reported.
                    let has_vanished = is_loss && !self.reproducing.contains(execution);
                    if let Some(open) = self.open.get_mut(execution).filter(|_| has_vanished) {
                        open.part.usage.complete = false;
                    }
                    self.close(*execution, ending.is_answer());
                    self.live.remove(execution);
                }
                _ => {}
            }
        }
    }

    fn add(
        &mut self,
        execution: ExecutionId,
        agent: &AnsweringAgent,
        total: Usage,
        decisions: &[Decision],
    ) {
        let Some(node) = self.live.get(&execution) else {
            return;
        };
        let open = self.open.entry(execution).or_insert_with(|| {
            // Reports are cumulative. The total minus this charge is what the conversation had used
            // before, which identifies the execution that this one continues.
            let inherited = total.tokens.minus(charged_tokens(decisions));
            let mut earlier = self.conversation_totals.get(node).into_iter().flatten();
            let total_before = earlier
                .rfind(|earlier| earlier.tokens == inherited && inherited.total() > 0)
                .copied()
                .unwrap_or_default();
            OpenPart {
                part: AgentUsage {
                    execution,
                    node: node.clone(),
                    agent: agent.clone(),
                    answered: false,
                    usage: Usage::default(),
                },
                total_before,
                total: total_before,
            }
        });
        // After a restart, a turn's output is read again from its start, and so are its reports.
        if total.tokens.total() >= open.total.tokens.total() {
            open.total = total;
            open.part.agent = agent.clone();
            open.part.usage = total.since(open.total_before);
        }
    }

    fn close(&mut self, execution: ExecutionId, answered: bool) {
        if let Some(OpenPart { part, total, .. }) = self.open.remove(&execution) {
            let totals = self.conversation_totals.entry(part.node.clone());
            totals.or_default().push(total);
            self.closed.push(AgentUsage { answered, ..part });
        }
    }
}

fn charged_tokens(decisions: &[Decision]) -> Tokens {
    let charge = decisions.iter().find_map(|decision| match decision {
        Decision::Charge { tokens, .. } => Some(*tokens),
        _ => None,
    });
    charge.unwrap_or_default()
}
