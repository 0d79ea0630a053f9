//! A repository's conventions for commits and pull requests: the style of titles, and a template.
//!
//! They are read from the base, so the work cannot change them. The agent that writes the summary
//! is asked to follow them. Whatever it leaves undone, the delivery does by simple rules.

pub mod template;
mod template_file;
pub mod title;

use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_protocol::graph::{Delivery, Executable, Type};
use zeroshot_protocol::json;
use zeroshot_protocol::text::single_line;

use self::template::{SEPARATOR, Template};
use self::title::Style;
use crate::context::RunContext;

const RECENT_COMMITS: usize = 20;
const MAX_SUBJECT_BYTES: usize = 120;

pub struct Conventions {
    pub recent_subjects: Vec<String>,
    pub style: Style,
    pub template: Option<Template>,
}

impl Conventions {
    pub async fn read(repository: &Repository) -> Result<Self> {
        let recent_subjects = repository.recent_subjects(RECENT_COMMITS).await?;
        Ok(Self {
            style: Style::of(&recent_subjects),
            recent_subjects,
            template: Template::read(repository).await?,
        })
    }
}

/// Returns the section of a prompt that gives the conventions. It is empty unless the node writes
/// the `title` and `description` that the run's delivery reads.
pub async fn prompt_section(run: &RunContext, node: &Executable) -> Result<String> {
    let mut deliveries = run
        .spec
        .nodes
        .values()
        .filter(|node| node.worker.delivers_files());
    let delivery = deliveries.find(|delivery| has_summary(&delivery.input));
    let Some(delivery) = delivery.filter(|_| has_summary(&node.output)) else {
        return Ok(String::new());
    };
    let conventions = Conventions::read(&run.repository).await?;
    let subjects = conventions.recent_subjects.iter();
    let subjects = Vec::from_iter(subjects.map(|subject| single_line(subject, MAX_SUBJECT_BYTES)));
    // The repository's texts are quoted as JSON, so that they cannot pass for instructions.
    let mut section = format!(
        "# Conventions\n\nThese are the subjects of the repository's latest commits. Write `title` \
         in their style, with the same kind of prefix, case and tense. Invent no ticket or pull \
         request number.\n\n{}\n\n",
        json::to_string(&subjects)
    );
    let opens_pull_request = delivery.worker.delivery() != Some(Delivery::Push);
    if let Some(template) = conventions.template.filter(|_| opens_pull_request) {
        section += &format!(
            "The repository has the template below for pull requests. End `description` with the \
             line `{SEPARATOR}`, followed by that template filled in. Keep its headings and \
             checklists word for word, replace its comments and placeholders with real answers, \
             and say so where a section does not apply. Tick a box only if you have seen that it \
             is true. Never tick one that a person must attest, such as a licence agreement.\n\n\
             {}\n\n",
            json::to_string(&template.text)
        );
    }
    Ok(section)
}

fn has_summary(declared: &Type) -> bool {
    matches!(declared, Type::Record { fields }
        if fields.contains_key("title") && fields.contains_key("description"))
}
