//! The built-in processes, which are the short files in the repository's `templates/` directory.
//!
//! The templates that the released product also has keep its inputs and its agents' node names, so
//! that input files and exact plans that were written for it still work.

use crate::document::Document;
use crate::short::DeliveryMode;

/// A built-in process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Template {
    pub name: &'static str,
    /// The short file, as YAML.
    pub text: &'static str,
    delivery_modes: &'static [DeliveryMode],
}

const GIT_DELIVERY_MODES: &[DeliveryMode] = &[
    DeliveryMode::None,
    DeliveryMode::Push,
    DeliveryMode::PullRequest,
    DeliveryMode::Merge,
];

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
        template!("single-worker", &[DeliveryMode::None]),
        template!("software-change", GIT_DELIVERY_MODES),
        // A pull request would end the research with the first iteration that passes CI.
        template!("auto-research", &[DeliveryMode::None, DeliveryMode::Push]),
        template!("conductor", GIT_DELIVERY_MODES),
        template!("issue-review", &[DeliveryMode::None, DeliveryMode::Comment]),
        template!("pr-review", &[DeliveryMode::None, DeliveryMode::Comment]),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|template| template.name == name)
    }

    pub fn document(self) -> Document {
        Document::parse(&format!("{}.yaml", self.name), self.text.into())
            .expect("a template is well formed")
    }

    /// Returns whether the template may be run with this delivery mode.
    pub fn can_deliver(self, mode: DeliveryMode) -> bool {
        self.delivery_modes.contains(&mode)
    }
}

#[cfg(test)]
mod tests;
