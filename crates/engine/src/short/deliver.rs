//! A short file's `deliver`, and the end of its run.

use std::collections::BTreeSet;

use zeroshot_protocol::graph::{
    Channel, DataSource, Delivery, Executable, Field, Node, Succeed, Type,
};
use zeroshot_protocol::plan::{Binding, Connections};
use zeroshot_protocol::text::Name;

use super::Compiler;
use super::build::{self, name, path, reading, writing};
use super::cast::Part;
use super::items::{Deliver, Item};
use super::scope::{Scope, feedback_of};
use super::syntax::Mode;
use super::work::SUMMARY;
use crate::check::contracts::{self, message};

impl Compiler {
    pub(super) fn delivery(
        &mut self,
        item: &Item,
        deliver: &Deliver,
        scope: &Scope,
        [is_heard, is_last]: [bool; 2],
    ) -> Executable {
        let (worker, delivery) = match deliver.mode {
            Mode::Merge => ("builtin.git-delivery.merge@3", Delivery::Merge(3)),
            Mode::PullRequest => ("builtin.git-delivery.pr@2", Delivery::PullRequest(2)),
            Mode::Push | Mode::None => ("builtin.git-delivery.push@1", Delivery::Push),
            Mode::Comment => ("builtin.comment-delivery.post@1", Delivery::Comment),
        };
        let repair = item.is_check().then_some(Delivery::REPAIR);
        let outcomes = build::labels(contracts::labels_of(delivery).iter().copied().chain(repair));
        let (input, input_bindings, receipt) = if delivery == Delivery::Comment {
            let reads = ["url", "body"].map(name).into_iter();
            let reads: BTreeSet<_> = reads
                .filter(|field| self.is_readable(field, &item.key, scope))
                .collect();
            (
                contracts::comment_input(),
                self.input(&reads, &Scope::default()).1,
                contracts::comment_output(),
            )
        } else {
            let summary = SUMMARY.iter().map(name).filter(|_| self.has_summary);
            let (input, bindings) = self.input(&summary.collect(), &Scope::default());
            (
                input,
                bindings,
                contracts::git_receipt(delivery, outcomes.clone(), &Type::Null {}),
            )
        };
        let feedback = path([&feedback_of(&item.name)]);
        let mut write_bindings = Vec::from_iter(
            is_heard.then(|| writing(feedback, &item.name, Channel::Diagnostic, &name("message"))),
        );
        if let (true, Type::Record { fields }) = (is_last, &receipt) {
            for (part, field) in fields {
                self.state.fields.insert(
                    in_receipt(part),
                    Field {
                        required: false,
                        ..field.clone()
                    },
                );
                write_bindings.push(writing(
                    path([&in_receipt(part)]),
                    &item.name,
                    Channel::Out,
                    part,
                ));
            }
        }
        let binding = match item.is_check() {
            true => Binding::GitDelivery {
                connections: Connections::default(),
                pull_request_feedback: deliver.written.pull_request_feedback,
                checks: deliver.written.checks.clone(),
            },
            false => Binding::delivering(delivery),
        };
        self.parts
            .push((item.name.clone(), item.key.clone(), Part::Fixed(binding)));
        Executable {
            name: item.name.clone(),
            worker: worker.parse().expect("it is a reference"),
            instructions: None,
            input,
            output: receipt,
            input_bindings,
            write_bindings,
            timeout_ms: deliver.timeout,
            attempts: 1.into(),
            signals: Some([(name("delivery"), outcomes)].into()),
            diagnostic: Some(message()),
        }
    }

    /// Ends the run with the file's `result`, and with the `receipt` that was just written.
    pub(super) fn success(&self, own: Name, receipt: Option<&Type>) -> Node {
        let (mut output, mut bindings) = self.input(&self.result, &Scope::default());
        if let Some(Type::Record { fields: parts }) = receipt {
            bindings.extend(
                parts
                    .keys()
                    .map(|part| reading(DataSource::State, path([part]), &in_receipt(part))),
            );
            let mut fields = parts.clone();
            if let Type::Record { fields: own } = output {
                fields.extend(own);
            }
            output = Type::Record { fields };
        }
        Node::Succeed(Succeed {
            name: own,
            output,
            bindings,
        })
    }
}

fn in_receipt(part: &Name) -> Name {
    name(format!("receipt.{part}"))
}
