//! Builds a [`Moment`]: the state of a run's nodes and executions at a point in its history.

use std::collections::{BTreeMap, HashMap};

use zeroshot_ledger::{Decision, Fact};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::moment::{Moment, Standing, Visit};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::Run;

impl Run {
    /// Applies `facts` to a newly created run, and returns the moment after the last of them.
    pub fn moment_after<'a>(
        mut self,
        facts: impl IntoIterator<Item = &'a (Timestamp, Fact)>,
    ) -> Moment {
        let mut executions = BTreeMap::new();
        for (time, fact) in facts {
            for decision in self.apply(*time, fact) {
                record_decision(&mut executions, *time, decision);
            }
        }
        let parked = self.parked();
        for wait in &parked {
            if let Some(visit) = executions.get_mut(&wait.execution) {
                visit.standing = Standing::Waiting;
            }
        }
        let executions: Vec<_> = executions.into_values().collect();
        Moment {
            status: self.status(),
            usage: self.meter.total(),
            delivery: self.delivered(),
            nodes: self.node_standings(&executions),
            parked,
            executions,
        }
    }

    /// Returns the standing of each node's latest execution or inherited result. For a node in a
    /// map, it is the worst standing among the items.
    fn node_standings(&self, executions: &[Visit]) -> BTreeMap<Name, Standing> {
        let mut latest = HashMap::new();
        for (key, standing) in &self.reused_visits {
            latest.insert((&key.node, &key.map_indices), *standing);
        }
        for visit in executions {
            latest.insert((&visit.node, &visit.item), visit.standing);
        }
        let mut standings = BTreeMap::new();
        for ((node, _), standing) in latest {
            let worst = standings.entry(node.clone()).or_insert(standing);
            *worst = standing.max(*worst);
        }
        standings
    }
}

/// Updates `executions` if the decision begins or finishes one.
fn record_decision(
    executions: &mut BTreeMap<ExecutionId, Visit>,
    time: Timestamp,
    decision: Decision,
) {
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
                execution,
                node,
                rounds,
                item,
                attempt,
                began_at: time,
                ended_at: None,
                standing: Standing::Running,
                labels: Vec::new(),
            };
            executions.insert(execution, visit);
        }
        Decision::FinishExecution {
            execution, ending, ..
        } => {
            if let Some(visit) = executions.get_mut(&execution) {
                visit.ended_at = Some(time);
                visit.standing = ending.standing();
                visit.labels = ending.labels().into_iter().map(Into::into).collect();
            }
        }
        _ => {}
    }
}
