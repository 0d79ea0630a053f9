//! Points admission's errors and warnings at lines in the user's files.

use std::collections::HashMap;

use zeroshot_protocol::script;
use zeroshot_protocol::text::Name;

use super::{PLAN_SYNTAX, Process, full_graph};
use crate::check::{self, ValidationError};
use crate::document::{Diagnostic, Document, DocumentError, Pointer};
use crate::value;

const APPROVAL_KEY: &str = "requireApproval";

impl Process {
    pub(super) fn diagnose_warnings(&self, warnings: &[ValidationError]) -> Vec<Diagnostic> {
        let diagnostics = self.diagnose_errors(warnings, None).into_iter();
        diagnostics.map(Diagnostic::into_warning).collect()
    }

    pub(super) fn diagnose_errors(
        &self,
        errors: &[ValidationError],
        input: Option<&Document>,
    ) -> Vec<Diagnostic> {
        let node_pointers = if self.short.is_none() && !errors.is_empty() {
            full_graph::node_pointers(&self.file.value)
        } else {
            HashMap::new()
        };
        let mut diagnostics = Vec::new();
        for ValidationError {
            code,
            node,
            message,
        } in errors
        {
            let error = DocumentError::new(&Pointer::root(), code, message);
            diagnostics.push(match node {
                Some(node) => self.diagnose_node_error(node, error, &node_pointers),
                None => self.diagnose_general_error(error, input),
            });
        }
        // Several nodes of the graph may come from one step of a short file.
        diagnostics.dedup();
        diagnostics
    }

    /// Points an error that belongs to no node at the input, the plan or the graph, by its code.
    fn diagnose_general_error(
        &self,
        mut error: DocumentError,
        input: Option<&Document>,
    ) -> Diagnostic {
        let plan_file = self.plan_file.as_ref();
        let file = match error.code {
            "input-mismatch" => {
                if let Some(input) = input
                    && let Err(mismatch) = value::check(&self.graph.initial_input, &input.value)
                {
                    error.pointer = mismatch
                        .segments()
                        .fold(Pointer::root(), |pointer, segment| pointer.join(segment));
                }
                input
            }
            "approval-invalid" => {
                error.pointer = Pointer::root().join(APPROVAL_KEY);
                plan_file.filter(|file| file.value.get(APPROVAL_KEY).is_some())
            }
            "binding-extra" | "environment-limit" | "runtime-invalid" | PLAN_SYNTAX => plan_file,
            _ => None,
        };
        file.unwrap_or(&self.file).diagnose(&error)
    }

    /// Points an error at its node in a full graph, or at the node's step in a short file.
    fn diagnose_node_error(
        &self,
        node: &Name,
        mut error: DocumentError,
        node_pointers: &HashMap<&str, Pointer>,
    ) -> Diagnostic {
        if error.code == check::UNSAFE_SCRIPT
            && let Some(diagnostic) = self.diagnose_script(node, error.clone())
        {
            return diagnostic;
        }
        let Some(short) = &self.short else {
            error.pointer = node_pointers
                .get(node.as_str())
                .cloned()
                .unwrap_or_default();
            let diagnostic = self
                .file
                .diagnose_in_keys(&error, keys_to_search(error.code));
            return diagnostic.with_node(Some(node.clone()));
        };
        let Some((step, pointer)) = short.origin(node) else {
            error.pointer = Pointer::root().join("steps");
            return self.file.diagnose(&error);
        };
        error.pointer = pointer.clone();
        self.file.diagnose(&error).with_node(Some(step.clone()))
    }

    /// Points at the unsafe line of a node's script, in whichever file has that script.
    fn diagnose_script(&self, node: &Name, mut error: DocumentError) -> Option<Diagnostic> {
        let binding = self.plan.nodes.get(node)?;
        let executable = self
            .graph
            .executables()
            .find(|executable| executable.name == *node)?;
        let problem = script::check_binding(binding, executable.is_verifier()).err()?;
        if let Some(plan_file) = &self.plan_file
            && !plan_file.value["nodes"][node.as_str()].is_null()
        {
            error.pointer = Pointer::root().join("nodes").join(node);
            let diagnostic = plan_file.diagnose_script(&error, &problem);
            return Some(diagnostic.with_node(Some(node.clone())));
        }
        let (step, name_pointer) = self.short.as_ref()?.origin(node)?;
        error.pointer = name_pointer.parent();
        let diagnostic = self.file.diagnose_script(&error, &problem);
        Some(diagnostic.with_node(Some(step.clone())))
    }
}

/// Returns the keys of a node in which an error with this code can be, the most likely one first.
fn keys_to_search(code: &str) -> &'static [&'static str] {
    match code {
        "attempts" => &["attempts"],
        "ceiling" => &["maxItems", "maxIterations", "name"],
        "dead-branch" | "not-exhaustive" => &["branches"],
        "dropped-write" => &["writeBindings"],
        "group-state" => &["state"],
        "loop-exit" => &["until"],
        "loop-input" => &["maxIterationsInput"],
        "promotion" => &["promotedStatePaths"],
        "quorum-count" => &["join"],
        "unbound-field" | "payload-root" => &["input", "output"],
        "unread-verdict" => &["signals"],
        "worker-reuse" | "delivery-binding" => &["worker"],
        "guard-count" | "guard-labels" | "guard-selector" => &["until", "join", "branches"],
        "not-dominated" | "type-mismatch" | "undefined-read" | "unknown-path"
        | "item-outside-map" | "write-conflict" => &[
            "until",
            "join",
            "over",
            "branches",
            "inputBindings",
            "bindings",
            "writeBindings",
        ],
        _ => &["name"],
    }
}
