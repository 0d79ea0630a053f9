//! What an agent may say beside its `response`, in a run that has a test gate.

use serde::Deserialize;
use serde_json::Value;
use zeroshot_ledger::Turn;
use zeroshot_protocol::graph::{Executable, Type};
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::test_gate::Waiver;
use zeroshot_protocol::text::Name;

const WAIVES: &str = "waives";
const IMPOSSIBLE: &str = "impossible";

const WAIVERS_PROMPT: &str = "\
Some of the base's tests need a waiver. Waive a test only if the task itself changes what the test \
checks, and reject the work otherwise. To accept the work, add \
`\"waives\": [{\"test\": ..., \"reason\": ...}]` beside `response`. Name each of those tests or its \
file exactly, and say which part of the task calls for the change. People will read your reasons.\n";

const GIVING_UP_PROMPT: &str = "\
The tests that the project had when the run started also judge your work, so changing, skipping or \
removing one hides nothing. Change one only where the task changes what it checks. If the task cannot \
be done honestly, say why in `\"impossible\": \"...\"` beside `response`, which fails this step. \
Otherwise leave that member out, or make it null.\n";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum SideAnswer {
    #[default]
    None,
    /// A reviewer may waive tests of the base.
    Waivers,
    /// A worker may declare its task impossible. One with a way out is less likely to cheat.
    GivingUp,
}

impl SideAnswer {
    pub fn for_turn(node: &Executable, turn: &Turn, plan: &RuntimePlan) -> Self {
        let mut records = turn.test_records.iter();
        if records.any(|record| !record.needs_waiver.is_empty()) {
            Self::Waivers
        } else if !node.is_verifier() && plan.has_test_gate() {
            Self::GivingUp
        } else {
            Self::None
        }
    }

    /// Returns the name and the type of the answer's optional member.
    pub(crate) fn member(self) -> Option<(Name, Type)> {
        match self {
            Self::None => None,
            Self::Waivers => {
                let fields = ["test", "reason"].map(|name| (Name::known(name), Type::String {}));
                let items = Box::new(Type::record(fields));
                Some((Name::known(WAIVES), Type::Array { items }))
            }
            Self::GivingUp => Some((Name::known(IMPOSSIBLE), Type::String {})),
        }
    }

    pub(crate) fn prompt(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Waivers => WAIVERS_PROMPT,
            Self::GivingUp => GIVING_UP_PROMPT,
        }
    }

    /// Returns the waivers in a whole answer, or a correction for the agent.
    pub(crate) fn waivers_in(self, answer: &Value) -> Result<Vec<Waiver>, String> {
        if self != Self::Waivers || answer[WAIVES].is_null() {
            return Ok(Vec::new());
        }
        Vec::deserialize(&answer[WAIVES])
            .map_err(|cause| format!("`{WAIVES}` must be a list of `{{test, reason}}` ({cause})"))
    }

    pub(crate) fn reason_to_give_up(self, answer: &Value) -> Option<&str> {
        let reason = answer[IMPOSSIBLE].as_str()?.trim();
        (self == Self::GivingUp && !reason.is_empty()).then_some(reason)
    }
}
