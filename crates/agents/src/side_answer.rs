//! What an agent may say beside its `response`.

use serde::Deserialize;
use serde_json::Value;
use zeroshot_ledger::Turn;
use zeroshot_protocol::approval::VERDICT;
use zeroshot_protocol::graph::{Executable, Type};
use zeroshot_protocol::test_gate::Waiver;
use zeroshot_protocol::text::Name;

const WAIVES: &str = "waives";
const SUMMARY: &str = "summary";
const QUESTION: &str = "question";
/// What models write into a member that they have no use for.
const PLACEHOLDERS: &[&str] = &[
    "",
    "-",
    "null",
    "none",
    "n/a",
    "no",
    "nothing",
    "not applicable",
    "no question",
    "no questions",
    "no open questions",
];

const WAIVERS_PROMPT: &str = "\
Some of the base's tests need a waiver. Waive a test only if the task itself changes what the test \
checks, and reject the work otherwise. To accept the work, add \
`\"waives\": [{\"test\": ..., \"reason\": ...}]` beside `response`. Name each of those tests or its \
file exactly, and say which part of the task calls for the change. People will read your reasons.\n";

const SUMMARY_PROMPT: &str = "\
Beside `response`, put `\"summary\": \"...\"`: a few sentences of Markdown on the whole change so far, \
and on anything that you are unsure of. People read it, and reviewers do not.\n\n";

const QUESTION_PROMPT: &str = "\
Make the ordinary decisions yourself. But if the task leaves open something that only its author can \
decide, or if it cannot be done honestly, say so in `\"question\": \"...\"` beside `response`. That is \
a good answer, and far better than a wrong guess or a change that only looks right. The run then \
stops and keeps your work until a person replies. Otherwise leave that member out, or make it null.\n";

/// The members that an agent is offered beside its `response`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum SideAnswer {
    #[default]
    None,
    /// A reviewer may waive tests of the base.
    Waivers,
    /// An agent that gives no verdict may ask.
    Question,
    /// A worker with a way out is less likely to cheat.
    SummaryAndQuestion,
}

/// What an agent has said beside its `response`.
#[derive(Default)]
pub struct Remarks {
    pub waivers: Vec<Waiver>,
    pub summary: Option<String>,
}

impl SideAnswer {
    pub fn for_turn(node: &Executable, turn: &Turn) -> Self {
        let mut records = turn.test_records.iter();
        match &node.signals {
            _ if records.any(|record| !record.needs_waiver.is_empty()) => Self::Waivers,
            None => Self::SummaryAndQuestion,
            Some(signals) if signals.contains_key(VERDICT) => Self::None,
            Some(_) => Self::Question,
        }
    }

    /// Returns the name and the type of each optional member of the answer.
    pub(crate) fn members(self) -> Vec<(Name, Type)> {
        let text = |name| (Name::known(name), Type::String {});
        match self {
            Self::None => Vec::new(),
            Self::Waivers => {
                let items = Box::new(Type::record(["test", "reason"].map(text)));
                vec![(Name::known(WAIVES), Type::Array { items })]
            }
            Self::Question => vec![text(QUESTION)],
            Self::SummaryAndQuestion => vec![text(SUMMARY), text(QUESTION)],
        }
    }

    pub(crate) fn prompt(self) -> String {
        match self {
            Self::None => String::new(),
            Self::Waivers => WAIVERS_PROMPT.into(),
            Self::Question => QUESTION_PROMPT.into(),
            Self::SummaryAndQuestion => [SUMMARY_PROMPT, QUESTION_PROMPT].concat(),
        }
    }

    /// Returns the remarks in a whole answer, or a correction for the agent.
    pub(crate) fn remarks_in(self, answer: &Value) -> Result<Remarks, String> {
        let mut remarks = Remarks::default();
        if self == Self::SummaryAndQuestion {
            remarks.summary = text_of(&answer[SUMMARY]);
        } else if self == Self::Waivers && !answer[WAIVES].is_null() {
            remarks.waivers = Vec::deserialize(&answer[WAIVES]).map_err(|cause| {
                format!("`{WAIVES}` must be a list of `{{test, reason}}` ({cause})")
            })?;
        }
        Ok(remarks)
    }
}

/// Returns the question in a whole answer. It counts from any agent, since a verdict that comes with
/// a question is not a firm one.
pub(crate) fn question_in(answer: &Value) -> Option<String> {
    text_of(&answer[QUESTION])
}

fn text_of(member: &Value) -> Option<String> {
    let text = member.as_str()?.trim();
    let bare = text.trim_end_matches('.').to_lowercase();
    (!PLACEHOLDERS.contains(&bare.as_str())).then(|| text.into())
}
