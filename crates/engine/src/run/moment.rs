//! What is true of a run after some of its facts.

use std::collections::{BTreeMap, HashMap};

use zeroshot_ledger::{Decision, Fact};
use zeroshot_protocol::moment::{Moment, Standing, Visit};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::Run;
use crate::machine::Place;

impl Run {
    /// The run must be new.
    pub fn moment_after<'a>(
        mut self,
        facts: impl IntoIterator<Item = &'a (Timestamp, Fact)>,
    ) -> Moment {
        let mut visits = BTreeMap::new();
        for (at, fact) in facts {
            for decision in self.apply(*at, fact) {
                match decision {
                    Decision::Begin {
                        execution,
                        node,
                        rounds,
                        item,
                        attempt,
                        ..
                    } => {
                        let (began_at, ended_at, standing, labels) =
                            (*at, None, Standing::Running, Vec::new());
                        visits.insert(
                            execution,
                            Visit {
                                execution,
                                node,
                                rounds,
                                item,
                                attempt,
                                began_at,
                                ended_at,
                                standing,
                                labels,
                            },
                        );
                    }
                    Decision::FinishExecution {
                        execution, ending, ..
                    } => {
                        visits.entry(execution).and_modify(|visit| {
                            (visit.ended_at, visit.standing) = (Some(*at), ending.standing());
                            visit.labels = ending.labels().into_iter().map(Into::into).collect();
                        });
                    }
                    _ => {}
                }
            }
        }
        let parked = self.parked();
        for wait in &parked {
            visits
                .entry(wait.execution)
                .and_modify(|visit| visit.standing = Standing::Waiting);
        }
        let executions: Vec<_> = visits.into_values().collect();
        Moment {
            status: self.status(),
            usage: self.meter.total(),
            delivery: self.delivered(),
            nodes: standings(&self.kept, &executions),
            parked,
            executions,
        }
    }
}

fn standings(kept: &[(Place, Standing)], visits: &[Visit]) -> BTreeMap<Name, Standing> {
    let kept = kept
        .iter()
        .map(|(place, standing)| ((&place.node, &place.item), *standing));
    let latest: HashMap<_, _> = kept
        .chain(
            visits
                .iter()
                .map(|visit| ((&visit.node, &visit.item), visit.standing)),
        )
        .collect();
    let mut worst = BTreeMap::new();
    for ((node, _), standing) in latest {
        let known = worst.entry(node.clone()).or_insert(standing);
        *known = standing.max(*known);
    }
    worst
}
