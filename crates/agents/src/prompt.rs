//! Builds the prompt for an agent's turn.
//!
//! A prompt always opens with fixed text, because a CLI would read a leading `/` as a command.

use std::path::{Path, PathBuf};

use zeroshot_ledger::Turn;
use zeroshot_protocol::attachments::Attachment;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Workspace;

use crate::review_context::ReviewContext;
use crate::side_answer::SideAnswer;

const UNATTENDED: &str = "\
This is an automated run. Nobody is watching and nobody can answer a question, so make reasonable \
decisions yourself and finish the job in this turn. Processes that you start end when you answer.";

const INTERRUPTED: &str = "\
This job was interrupted. The files hold whatever was done until then, and its processes have \
ended. Go on from there; here is the job in full.\n\n";

const WRITER: &str = "\
You work in the current folder, which is a Git checkout with no remote. The files that you leave \
there, apart from ignored ones, are your work. They are recorded for you: do not commit or push. \
Staging has no effect, not even with `git add --force`. To stop tracking a file, delete it.";

const WRITER_IN_PLACE: &str = "\
You work in the current folder, which is the user's own. What you change there, apart from ignored \
files, is your work, and is recorded for you. Leave Git's state alone: do not stage, commit, stash, \
reset, switch branches or push. Edits that are not committed may be the user's: never undo them.";

const VERIFIER: &str = "\
The current folder is your own copy of the work to judge. HEAD is the commit that the run started \
from, and the work is staged on top of it, so `git diff --cached` shows all of it. Files that Git \
ignores are no part of the work, which must not need hand-made ones. Build, run and edit freely: \
your copy is thrown away, and no edit of yours reaches the work.";

const VERIFIER_IN_PLACE: &str = "\
The current folder holds the work to judge. It is no copy: whatever you change there, apart from \
ignored files, becomes part of the work.";

const WITHHELD: &str = "\
Git ignores these files, which you or another agent wrote. They are not delivered, and checks do \
not get them. If the work needs one, move it to a path that is not ignored, change `.gitignore`, or \
have the build make it. Build output and scratch files can stay as they are.";
const MAX_WITHHELD_NAMES: usize = 50;

/// The variable that names the directory of a run's attachments.
pub const ATTACHMENTS_VARIABLE: &str = "ZEROSHOT_ATTACHMENTS";

/// The role of the agent that gets the prompt.
pub enum Audience<'a> {
    Writer {
        /// Whether the agent works in the user's own directory.
        is_in_place: bool,
        /// The ignored files that agents wrote.
        withheld: Vec<PathBuf>,
    },
    Verifier(&'a ReviewContext),
}

/// Returns the prompt for a turn of `node`. `further_sections` may be empty.
pub fn prompt(
    node: &Executable,
    turn: &Turn,
    audience: &Audience<'_>,
    side_answer: SideAnswer,
    further_sections: &str,
) -> String {
    let correction = turn.correction.as_ref().map(|problem| {
        format!("Your answer could not be used: {problem}. Mend only that, and answer again.\n\n")
    });
    let answer_section = format!(
        "# Answer\n\nEnd with one JSON object, `{{\"response\": ...}}`, where `response` has the \
         type below. A `?` marks an optional field.\n\n{}\n",
        node.answer_type()
    );
    let answer_section = match side_answer.prompt() {
        "" => answer_section,
        text => format!("{answer_section}\n{text}"),
    };
    let correction = correction.unwrap_or_default();
    // A correction needs no more, because the conversation has the rest. An interrupted turn may
    // have been stopped before the CLI saved its prompt, so it gets the whole prompt again.
    if !correction.is_empty() && turn.conversation.id.is_some() && !turn.was_interrupted {
        return correction + &answer_section;
    }
    let role = match audience {
        Audience::Verifier(ReviewContext {
            workspace: Workspace::Shared,
            ..
        }) => VERIFIER_IN_PLACE,
        Audience::Verifier(_) => VERIFIER,
        Audience::Writer {
            is_in_place: true, ..
        } => WRITER_IN_PLACE,
        Audience::Writer { .. } => WRITER,
    };
    let context = match audience {
        Audience::Verifier(review_context) => review_context.to_prompt(),
        Audience::Writer { withheld, .. } => describe_withheld(withheld),
    };
    let tests = turn.test_records.iter();
    let tests = tests.map(|record| format!("# The test gate\n\n{}\n\n", record.for_reviewers));
    let tests = String::from_iter(tests);
    let interrupted = if turn.was_interrupted {
        INTERRUPTED
    } else {
        ""
    };
    let instructions = node
        .instructions
        .as_ref()
        .map_or("", |text| text.as_str().trim());
    let input = if turn.input.is_null() {
        String::new()
    } else {
        format!("# Input\n\n{:#}\n\n", turn.input)
    };
    format!(
        "{interrupted}{UNATTENDED}\n\n{role}\n\n# Instructions\n\n{instructions}\n\n\
         {input}{tests}{context}{further_sections}{correction}{answer_section}"
    )
}

/// Returns the section about a run's attachments, which the agent finds in `directory`.
pub fn attachments_section(attachments: &[Attachment], directory: &Path) -> String {
    let names = Vec::from_iter(attachments.iter().map(|attachment| &attachment.name));
    format!(
        "# Attachments\n\nThese files came with the task. They are read-only, are no part of the \
         work, and are in {} (`${ATTACHMENTS_VARIABLE}`).\n\n{}\n\n",
        directory.display(),
        json::to_string(&names)
    )
}

/// Returns the section about withheld files. An agent chose their names, so they are quoted as JSON
/// and cannot pass for instructions.
fn describe_withheld(files: &[PathBuf]) -> String {
    if files.is_empty() {
        return String::new();
    }
    let names: Vec<_> = files
        .iter()
        .take(MAX_WITHHELD_NAMES)
        .map(|file| file.to_string_lossy())
        .collect();
    let more = match files.len() - names.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    format!(
        "# Ignored files\n\n{WITHHELD}\n\n{}{more}\n\n",
        json::to_string(&names)
    )
}
