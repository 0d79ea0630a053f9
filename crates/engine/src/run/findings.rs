//! Keeps each reviewer's rejections, which it is shown when it judges the repair.

use std::collections::HashMap;

use serde_json::Value;
use zeroshot_protocol::text::truncate;

use super::node_instance::NodeInstance;
use super::rejection::diagnostic_text;

const MAX_ROUNDS: usize = 3;
const MAX_BYTES_PER_ROUND: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Findings(HashMap<NodeInstance, Vec<String>>);

impl Findings {
    pub fn record(&mut self, reviewer: NodeInstance, rejection: &Value) {
        let message = diagnostic_text(&rejection["diagnostic"]);
        let rounds = self.0.entry(reviewer).or_default();
        rounds.retain(|earlier| *earlier != message);
        if rounds.len() == MAX_ROUNDS {
            rounds.remove(0);
        }
        rounds.extend((!message.is_empty()).then(|| truncate(message, MAX_BYTES_PER_ROUND)));
    }

    pub fn of(&self, reviewer: &NodeInstance) -> Vec<String> {
        self.0.get(reviewer).cloned().unwrap_or_default()
    }
}
