//! What verifiers hold against the work, and whether repairs still get anywhere.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::text::{Name, single_line};

use super::Instance;

/// Of a long objection, so much is kept of each end: a reviewer begins with the worst, and a test ends with it.
const END_BYTES: usize = 420;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stance {
    Accepts,
    /// Its labels are the graph's own, so any of them may be an objection.
    Unclear,
    Rejects,
}

#[derive(Clone)]
pub(super) struct Objection {
    pub node: Name,
    /// `None` if it was made in the run that this one continues.
    pub execution: Option<ExecutionId>,
    pub stance: Stance,
    pub labels: String,
    pub text: String,
}

impl Objection {
    /// `None` if the answer holds nothing against the work.
    pub fn of(
        node: &Name,
        execution: Option<ExecutionId>,
        stance: Stance,
        answer: &Value,
    ) -> Option<Self> {
        let diagnostic = match (
            &answer["diagnostic"],
            answer["diagnostic"]["message"].as_str(),
        ) {
            (_, Some(message)) => message.to_owned(),
            (Value::Null, _) => String::new(),
            (Value::String(text), _) => text.clone(),
            (other, _) => other.to_string(),
        };
        let labels = answer["signals"].as_object().into_iter().flatten();
        let labels: Vec<_> = labels.filter_map(|(_, label)| label.as_str()).collect();
        let (labels, text) = (labels.join(", "), both_ends(diagnostic.trim()));
        let objects = stance == Stance::Rejects || stance == Stance::Unclear && !text.is_empty();
        objects.then(|| Self {
            node: node.clone(),
            execution,
            stance,
            labels,
            text,
        })
    }
}

/// The rejections of this run alone, so that resuming it gives the worker another try.
#[derive(Default)]
pub(super) struct Argument {
    standing: HashMap<ObjectId, BTreeMap<Instance, Objection>>,
    last_judged: Option<ObjectId>,
    /// Of the rejections since the last writer began: whether all had been made before, of that very tree.
    is_repetition: Option<bool>,
}

impl Argument {
    pub fn on_line(&mut self, verifier: Instance, tree: &ObjectId, objection: Option<&Objection>) {
        self.last_judged = Some(tree.clone());
        let standing = self.standing.entry(tree.clone()).or_default();
        match objection.filter(|objection| objection.stance == Stance::Rejects) {
            Some(rejection) => {
                let is_repeated = standing.insert(verifier, rejection.clone()).is_some();
                *self.is_repetition.get_or_insert(true) &= is_repeated;
            }
            None => drop(standing.remove(&verifier)),
        }
    }

    /// Why another repair is not worth starting.
    pub fn before_repair(&mut self) -> Option<String> {
        self.is_repetition
            .take()
            .filter(|is_repetition| *is_repetition)?;
        self.quote("a repair changed nothing, and", self.last_judged.as_ref()?)
    }

    /// Why `tree` is not worth judging.
    pub fn before_review(&self, tree: &ObjectId) -> Option<String> {
        self.quote("a repair brought back files of an earlier round, and", tree)
            .filter(|_| self.last_judged.as_ref() != Some(tree))
    }

    fn quote(&self, cause: &str, tree: &ObjectId) -> Option<String> {
        let Objection { node, text, .. } = self.standing.get(tree)?.values().next()?;
        Some(format!("{cause} the objection of `{node}` stands: {text}"))
    }
}

fn both_ends(text: &str) -> String {
    if text.len() <= 2 * END_BYTES {
        return single_line(text, usize::MAX);
    }
    let (first, last) = (
        text.floor_char_boundary(END_BYTES),
        text.ceil_char_boundary(text.len() - END_BYTES),
    );
    single_line(
        &format!("{} … {}", &text[..first], &text[last..]),
        usize::MAX,
    )
}
