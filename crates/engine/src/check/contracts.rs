//! What a delivery or a gate must declare, since the engine gives its answer.

use std::collections::BTreeMap;

use zeroshot_protocol::approval::{ACCEPTED, REJECTED, VERDICT};
use zeroshot_protocol::graph::{Delivery, Executable, Field, Labels, Type};
use zeroshot_protocol::text::Name;

use super::types;

/// The ways in which a node breaks the contract of its worker.
pub fn breaches(node: &Executable, delivery: Delivery) -> Vec<String> {
    let (Some(signals), Some(diagnostic)) = (&node.signals, &node.diagnostic) else {
        return vec!["it must be a verifier".into()];
    };
    let mut breaches = Vec::new();
    if node.instructions.is_some() {
        breaches.push("it must have no `instructions`".into());
    }
    let mut names = labels_of(delivery).to_vec();
    let has_repair = signals
        .get("delivery")
        .is_some_and(|labels| labels.contains(Delivery::REPAIR));
    if has_repair && delivery != Delivery::Comment {
        names.push(Delivery::REPAIR);
    }
    let outcome = labels(&names);
    if *signals != BTreeMap::from([(Name::known("delivery"), outcome.clone())]) {
        breaches.push(format!(
            "its only signal must be `delivery`, with the labels `{outcome}`"
        ));
    }
    let mut expect = |what: &str, found: &Type, wanted: Type| {
        if *found != wanted {
            breaches.push(format!(
                "its {what} must be `{wanted}`, not {}",
                types::shown(found)
            ));
        }
    };
    expect(
        "diagnostic",
        diagnostic,
        record(strings(&["message"], true)),
    );
    if delivery == Delivery::Comment {
        expect("input", &node.input, comment_input());
        expect("output", &node.output, comment_output());
    } else {
        expect(
            "output",
            &node.output,
            git_receipt(delivery, outcome, &node.output),
        );
    }
    breaches
}

pub fn suits_gate(node: &Executable) -> bool {
    node.output == Type::Null {}
        && node
            .signals
            .as_ref()
            .is_none_or(|signals| *signals == verdict())
        && node
            .diagnostic
            .as_ref()
            .is_none_or(|found| *found == message() || *found == findings())
}

/// The signals of a gate, and of any check in a short file.
pub fn verdict() -> BTreeMap<Name, Labels> {
    [(Name::known(VERDICT), labels(&[ACCEPTED, REJECTED]))].into()
}

/// Their diagnostic.
pub fn message() -> Type {
    record(strings(&["message"], true))
}

/// That of a reviewer that may give commands.
pub fn findings() -> Type {
    let commands = Type::Array {
        items: Box::new(Type::String {}),
    };
    record(
        [
            strings(&["message"], true),
            vec![field(Executable::REPRODUCE, commands, false)],
        ]
        .concat(),
    )
}

/// The one of success comes first.
pub fn labels_of(delivery: Delivery) -> &'static [&'static str] {
    match delivery {
        Delivery::Push => &["pushed"],
        Delivery::PullRequest(1) => &["opened"],
        Delivery::PullRequest(_) => &["ready", "ci_failed", "conflict"],
        Delivery::Merge(_) => &["merged", "ci_failed", "conflict"],
        Delivery::Comment => &["posted"],
    }
}

pub fn git_receipt(delivery: Delivery, outcome: Labels, declared: &Type) -> Type {
    let (mode, version, further): (_, _, &[_]) = match delivery {
        Delivery::PullRequest(1) => ("pr", "v1", &["pullRequestId"]),
        Delivery::PullRequest(_) => ("pr", "v2", &["pullRequestId"]),
        Delivery::Merge(1) => ("merge", "v1", &["pullRequestId"]),
        Delivery::Merge(2) => ("merge", "v2", &["pullRequestId", "mergeRevision"]),
        Delivery::Merge(_) => ("merge", "v3", &["pullRequestId", "mergeRevision"]),
        Delivery::Push | Delivery::Comment => ("push", "v1", &["headBranch"]),
    };
    let mut fields = strings(&["repository", "targetBranch", "headRevision"], true);
    fields.extend(strings(further, true));
    let enums = [
        ("version", labels(&[version])),
        ("mode", labels(&[mode])),
        ("outcome", outcome),
    ];
    fields.extend(enums.map(|(name, values)| field(name, Type::Enum { values }, true)));
    let links = types::fields(declared).get("links");
    let links = links.filter(|links| matches!(links.r#type, Type::Record { .. }));
    fields.extend(links.map(|links| (Name::known("links"), links.clone())));
    record(fields)
}

pub fn comment_input() -> Type {
    let scope = [
        "baseBranch",
        "baseRepository",
        "baseRevision",
        "headBranch",
        "headRepository",
        "headRevision",
    ];
    let mut fields = strings(&["url", "body"], true);
    fields.push(field("reviewScope", record(strings(&scope, false)), false));
    record(fields)
}

pub fn comment_output() -> Type {
    let mut receipt = strings(
        &["bodyHash", "commentId", "destinationUrl", "discussionId"],
        true,
    );
    receipt.extend(strings(
        &["discussionKind", "mode", "outcome", "repository"],
        true,
    ));
    receipt.extend(strings(&["url", "version"], true));
    receipt.extend(strings(&["sourceRevision"], false));
    record(vec![field("receipt", record(receipt), true)])
}

fn labels(names: &[&'static str]) -> Labels {
    let names: Vec<_> = names.iter().map(|name| Name::known(name)).collect();
    names
        .try_into()
        .expect("a contract lists each of its labels once")
}

fn field(name: &'static str, r#type: Type, required: bool) -> (Name, Field) {
    (Name::known(name), Field { r#type, required })
}

fn strings(names: &[&'static str], required: bool) -> Vec<(Name, Field)> {
    names
        .iter()
        .map(|name| field(name, Type::String {}, required))
        .collect()
}

fn record(fields: Vec<(Name, Field)>) -> Type {
    Type::Record {
        fields: fields.into_iter().collect(),
    }
}
