//! The built-in processes, which are the short files in the repository's `templates/` directory.
//!
//! The templates that the released product also has keep its inputs and its agents' node names, so
//! that input files and exact plans that were written for it still work.

use crate::document::Document;
use crate::short::Mode;

/// A built-in process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Template {
    pub name: &'static str,
    /// The short file, as YAML.
    pub text: &'static str,
    delivery_modes: &'static [Mode],
}

const GIT_DELIVERY_MODES: &[Mode] = &[Mode::None, Mode::Push, Mode::PullRequest, Mode::Merge];

macro_rules! template {
    ($name:literal, $delivery_modes:expr) => {
        Template {
            name: $name,
            text: include_str!(concat!("../../../../templates/", $name, ".yaml")),
            delivery_modes: $delivery_modes,
        }
    };
}

impl Template {
    pub const ALL: [Self; 6] = [
        template!("single-worker", &[Mode::None]),
        template!("software-change", GIT_DELIVERY_MODES),
        // A pull request would end the research with the first iteration that passes CI.
        template!("auto-research", &[Mode::None, Mode::Push]),
        template!("conductor", GIT_DELIVERY_MODES),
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

    /// Returns whether the template may be run with this delivery mode.
    pub fn can_deliver(self, mode: Mode) -> bool {
        self.delivery_modes.contains(&mode)
    }
}

#[cfg(test)]
mod tests;
