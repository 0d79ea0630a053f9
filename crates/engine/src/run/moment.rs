//! Works out the standing that the UI shows for each node.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use zeroshot_ledger::{Fact, RecordedFact};
use zeroshot_protocol::moment::{Standing, Visit};
use zeroshot_protocol::text::Name;

use super::{ResumeState, Run};
use crate::check::Admitted;
use crate::interpreter::VisitKey;

/// Returns the standing of each node's latest execution or inherited result. For a node in a map,
/// it is the worst standing among the items.
pub fn node_standings(
    admitted: Arc<Admitted>,
    resume_state: ResumeState,
    history: &[RecordedFact],
    executions: &[Visit],
) -> BTreeMap<Name, Standing> {
    let reused_visits = reused_visits(admitted, resume_state, history);
    let mut latest = HashMap::new();
    for (key, standing) in &reused_visits {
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

/// Returns the visits for which a resumed run took an inherited result. The ledger has no entries
/// for them, so they are found by entering the graph again.
fn reused_visits(
    admitted: Arc<Admitted>,
    resume_state: ResumeState,
    history: &[RecordedFact],
) -> Vec<(VisitKey, Standing)> {
    let prepared = history.iter().find_map(|recorded| match &recorded.fact {
        Fact::Prepared(prepared) => Some(prepared),
        _ => None,
    });
    let Some(prepared) = prepared.filter(|_| !resume_state.results.is_empty()) else {
        return Vec::new();
    };
    let mut run = Run::new(admitted, resume_state);
    run.record_preparation(prepared);
    run.start_graph()
}
