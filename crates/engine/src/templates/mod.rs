//! The built-in processes, which are short files. The inputs and agent node names of those that the
//! released product has too are the same, so that input files and exact plans made for it fit.

use crate::document::Document;
use crate::short::Mode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Template {
    pub name: &'static str,
    pub text: &'static str,
    deliveries: &'static [Mode],
}

const ANY: &[Mode] = &[Mode::None, Mode::Push, Mode::PullRequest, Mode::Merge];

macro_rules! template {
    ($name:literal, $deliveries:expr) => {
        Template {
            name: $name,
            text: include_str!(concat!("../../../../templates/", $name, ".yaml")),
            deliveries: $deliveries,
        }
    };
}

impl Template {
    pub const ALL: [Self; 6] = [
        template!("single-worker", &[Mode::None]),
        template!("software-change", ANY),
        // A pull request would end the research with the first iteration that passes CI.
        template!("auto-research", &[Mode::None, Mode::Push]),
        template!("conductor", ANY),
        template!("issue-review", &[Mode::None, Mode::Comment]),
        template!("pr-review", &[Mode::None, Mode::Comment]),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|template| template.name == name)
    }

    pub fn document(self) -> Document {
        Document::parse(&format!("{}.yaml", self.name), self.text.into())
            .expect("a template is well formed")
    }

    pub fn can_deliver(self, mode: Mode) -> bool {
        self.deliveries.contains(&mode)
    }
}

#[cfg(test)]
mod tests;
