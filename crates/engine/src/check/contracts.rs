//! The types and signals that a delivery or a gate must declare. Zeroshot itself produces the
//! answers of these nodes, so their shape is fixed.

use std::collections::BTreeMap;

use zeroshot_protocol::approval::{ACCEPTED, REJECTED, VERDICT};
use zeroshot_protocol::graph::{Delivery, Executable, Field, Labels, Type};
use zeroshot_protocol::text::Name;

use super::types;

/// Returns a message for each way in which a delivery node violates the contract of its worker.
pub fn delivery_violations(node: &Executable, delivery: Delivery) -> Vec<String> {
    let (Some(signals), Some(diagnostic)) = (&node.signals, &node.diagnostic) else {
        return vec!["it must be a verifier".into()];
    };
    let mut violations = Vec::new();
    if node.instructions.is_some() {
        violations.push("it must have no `instructions`".into());
    }
    let mut label_names = delivery_labels(delivery).to_vec();
    let has_repair = signals
        .get("delivery")
        .is_some_and(|labels| labels.contains(Delivery::REPAIR));
    if has_repair && delivery != Delivery::Comment {
        label_names.push(Delivery::REPAIR);
    }
    let outcomes = labels(&label_names);
    if *signals != BTreeMap::from([(Name::known("delivery"), outcomes.clone())]) {
        violations.push(format!(
            "its only signal must be `delivery`, with the labels `{outcomes}`"
        ));
    }
    let mut expect_type = |part: &str, found: &Type, expected: Type| {
        if *found != expected {
            let found = types::quote(found);
            violations.push(format!("its {part} must be `{expected}`, not {found}"));
        }
    };
    expect_type("diagnostic", diagnostic, message_diagnostic());
    if delivery == Delivery::Comment {
        expect_type("input", &node.input, comment_input());
        expect_type("output", &node.output, comment_output());
    } else {
        let receipt = git_receipt(delivery, outcomes, &node.output);
        expect_type("output", &node.output, receipt);
    }
    violations
}

/// Returns whether a node declares what a gate produces: no output and, for a verifier, a verdict
/// with a message.
pub fn is_valid_gate(node: &Executable) -> bool {
    let has_valid_signals = node
        .signals
        .as_ref()
        .is_none_or(|signals| *signals == verdict_signals());
    let has_valid_diagnostic = node.diagnostic.as_ref().is_none_or(|diagnostic| {
        *diagnostic == message_diagnostic() || *diagnostic == reproduction_diagnostic()
    });
    node.output == Type::Null {} && has_valid_signals && has_valid_diagnostic
}

/// Returns the signals of a gate, and of every check in a short file.
pub fn verdict_signals() -> BTreeMap<Name, Labels> {
    [(Name::known(VERDICT), labels(&[ACCEPTED, REJECTED]))].into()
}

/// Returns the diagnostic type of gates and deliveries, which is `{message: string}`.
pub fn message_diagnostic() -> Type {
    record(required_strings(&["message"]))
}

/// Returns the diagnostic type of a reviewer that may give reproduction commands.
pub fn reproduction_diagnostic() -> Type {
    let mut fields = required_strings(&["message"]);
    fields.push(optional(
        Executable::REPRODUCE,
        types::array_of(Type::String {}),
    ));
    record(fields)
}

/// Returns the labels of a delivery's signal. The first one means success.
pub fn delivery_labels(delivery: Delivery) -> &'static [&'static str] {
    match delivery {
        Delivery::Push => &["pushed"],
        Delivery::PullRequest(1) => &["opened"],
        Delivery::PullRequest(_) => &["ready", "ci_failed", "conflict"],
        Delivery::Merge(_) => &["merged", "ci_failed", "conflict"],
        Delivery::Comment => &["posted"],
    }
}

/// Returns the output type of a Git delivery. It has a `links` record only if the type that the
/// node has `declared` has one.
pub fn git_receipt(delivery: Delivery, outcomes: Labels, declared: &Type) -> Type {
    let (mode, version, extra_fields): (_, _, &[_]) = match delivery {
        Delivery::PullRequest(1) => ("pr", "v1", &["pullRequestId"]),
        Delivery::PullRequest(_) => ("pr", "v2", &["pullRequestId"]),
        Delivery::Merge(1) => ("merge", "v1", &["pullRequestId"]),
        Delivery::Merge(2) => ("merge", "v2", &["pullRequestId", "mergeRevision"]),
        Delivery::Merge(_) => ("merge", "v3", &["pullRequestId", "mergeRevision"]),
        Delivery::Push | Delivery::Comment => ("push", "v1", &["headBranch"]),
    };
    let mut fields = required_strings(&["repository", "targetBranch", "headRevision"]);
    fields.extend(required_strings(extra_fields));
    for (name, values) in [
        ("version", labels(&[version])),
        ("mode", labels(&[mode])),
        ("outcome", outcomes),
    ] {
        fields.push(required(name, Type::Enum { values }));
    }
    if let Some(links) = types::fields(declared).get("links")
        && matches!(links.r#type, Type::Record { .. })
    {
        fields.push((Name::known("links"), links.clone()));
    }
    record(fields)
}

pub fn comment_input() -> Type {
    let scope_names = [
        "baseBranch",
        "baseRepository",
        "baseRevision",
        "headBranch",
        "headRepository",
        "headRevision",
    ];
    let scope = scope_names.map(|name| optional(name, Type::String {}));
    let mut fields = required_strings(&["url", "body"]);
    fields.push(optional("reviewScope", record(scope.into())));
    record(fields)
}

pub fn comment_output() -> Type {
    let mut receipt = required_strings(&[
        "bodyHash",
        "commentId",
        "destinationUrl",
        "discussionId",
        "discussionKind",
        "mode",
        "outcome",
        "repository",
        "url",
        "version",
    ]);
    receipt.push(optional("sourceRevision", Type::String {}));
    record(vec![required("receipt", record(receipt))])
}

fn labels(names: &[&'static str]) -> Labels {
    let names: Vec<_> = names.iter().map(|name| Name::known(name)).collect();
    names
        .try_into()
        .expect("a contract lists each of its labels once")
}

fn required(name: &'static str, r#type: Type) -> (Name, Field) {
    (
        Name::known(name),
        Field {
            r#type,
            required: true,
        },
    )
}

fn optional(name: &'static str, r#type: Type) -> (Name, Field) {
    (
        Name::known(name),
        Field {
            r#type,
            required: false,
        },
    )
}

fn required_strings(names: &[&'static str]) -> Vec<(Name, Field)> {
    names
        .iter()
        .map(|name| required(name, Type::String {}))
        .collect()
}

fn record(fields: Vec<(Name, Field)>) -> Type {
    Type::Record {
        fields: fields.into_iter().collect(),
    }
}
