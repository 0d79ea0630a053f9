//! Compiles a short file's `deliver` step, and the `succeed` node that ends its run.

use std::collections::BTreeSet;

use zeroshot_protocol::graph::{
    Channel, DataSource, Delivery, Executable, Field, Node, Reference, Succeed, Type,
};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::text::Name;

use super::binding_table::NodeBinding;
use super::build::{self, name, path};
use super::compiler::Compiler;
use super::data::SUMMARY_FIELDS;
use super::fragment::{Fragment, OnRejection, UnroutedNode};
use super::items::{Deliver, Item};
use super::scope::Scope;
use super::syntax::{self, DeliveryMode};
use crate::check::contracts;

impl Compiler {
    /// Compiles a delivery to its verifier, and adds its binding to the plan.
    pub fn compile_delivery(
        &mut self,
        item: &Item,
        deliver: &Deliver,
        scope: &Scope,
        on_rejection: OnRejection,
    ) -> Executable {
        let (worker, delivery) = delivery_worker(deliver.mode);
        let mut labels = contracts::delivery_labels(delivery).to_vec();
        if item.is_check() {
            labels.push(Delivery::REPAIR);
        }
        let outcomes = build::labels(labels);

        let mut reads = BTreeSet::new();
        if delivery == Delivery::Comment {
            reads = self.keep_readable(&["url", "body"].map(name), &item.name_pointer, scope);
        } else if self.has_summary {
            reads.extend(SUMMARY_FIELDS.map(name));
        }
        let (mut input, input_bindings) = self.build_input(&reads, &Scope::default());
        let output = if delivery == Delivery::Comment {
            input = contracts::comment_input();
            contracts::comment_output()
        } else {
            contracts::git_receipt(delivery, outcomes.clone(), &Type::Null {})
        };
        let mut write_bindings = Vec::new();
        if on_rejection.gives_feedback(item) {
            write_bindings.push(item.feedback_binding(&item.name));
        }

        let binding = delivery_binding(delivery, &deliver.keys);
        self.bind(&item.name, item, NodeBinding::Fixed(binding));
        Executable {
            name: item.name.clone(),
            worker,
            instructions: None,
            input,
            output,
            input_bindings,
            write_bindings,
            timeout_ms: deliver.timeout_ms,
            attempts: 1.into(),
            signals: Some([(name("delivery"), outcomes)].into()),
            diagnostic: Some(contracts::message_diagnostic()),
        }
    }

    /// Compiles a delivery that is the last step, followed by the end of the run. The delivery's
    /// receipt becomes part of the run's result.
    pub fn compile_final_delivery(
        &mut self,
        item: &Item,
        deliver: &Deliver,
        scope: &Scope,
        on_rejection: OnRejection,
    ) -> Node {
        let node_name = self.register_name(item, scope);
        let mut verifier = self.compile_delivery(item, deliver, scope, on_rejection);
        self.write_receipt_to_state(&mut verifier);
        let succeed = self.compile_succeed(scope.final_node_name(), Some(&verifier.output));
        let unrouted = UnroutedNode::for_executable(item, Node::Verifier(verifier));
        let mut fragments = self.add_routes(item, node_name, unrouted, on_rejection);
        fragments.push(Fragment::Node(succeed));
        self.join_fragments(name("deliver.all"), fragments)
    }

    /// Makes a delivery write each field of its receipt to the state.
    fn write_receipt_to_state(&mut self, delivery: &mut Executable) {
        let Type::Record { fields } = &delivery.output else {
            return;
        };
        for (field, declared) in fields {
            let state_field = receipt_state_field(field);
            let binding =
                build::write_binding(path([&state_field]), &delivery.name, Channel::Out, field);
            delivery.write_bindings.push(binding);
            let optional = Field {
                required: false,
                ..declared.clone()
            };
            self.state.fields.insert(state_field, optional);
        }
    }

    /// Returns a `succeed` node whose output has the fields in the file's `result`, and those of
    /// the `receipt` that a delivery has just written.
    pub fn compile_succeed(&self, node_name: Name, receipt: Option<&Type>) -> Node {
        let (mut output, mut bindings) = self.build_input(&self.result_fields, &Scope::default());
        if let Some(Type::Record {
            fields: receipt_fields,
        }) = receipt
        {
            for field in receipt_fields.keys() {
                let state_field = receipt_state_field(field);
                bindings.push(build::input_binding(
                    DataSource::State,
                    path([field]),
                    &state_field,
                ));
            }
            let mut fields = receipt_fields.clone();
            if let Type::Record {
                fields: result_fields,
            } = output
            {
                fields.extend(result_fields);
            }
            output = Type::Record { fields };
        }
        Node::Succeed(Succeed {
            name: node_name,
            output,
            bindings,
        })
    }
}

/// Returns the built-in worker that delivers in this mode, and what it does.
pub fn delivery_worker(mode: DeliveryMode) -> (Reference, Delivery) {
    let (worker, delivery) = match mode {
        DeliveryMode::Merge => ("builtin.git-delivery.merge@3", Delivery::Merge(3)),
        DeliveryMode::PullRequest => ("builtin.git-delivery.pr@2", Delivery::PullRequest(2)),
        DeliveryMode::Push | DeliveryMode::None => ("builtin.git-delivery.push@1", Delivery::Push),
        DeliveryMode::Comment => ("builtin.comment-delivery.post@1", Delivery::Comment),
    };
    (Reference::known(worker), delivery)
}

/// Returns the binding with those of the file's keys that apply to the delivery. A flag may have
/// replaced the file's pull request with a push.
fn delivery_binding(delivery: Delivery, keys: &syntax::Deliver) -> Binding {
    let mut binding = Binding::delivering(delivery);
    if let Binding::GitDelivery {
        pull_request_feedback,
        checks,
        head_branch,
        signoff,
        draft,
        labels,
        reviewers,
        ..
    } = &mut binding
    {
        head_branch.clone_from(&keys.head_branch);
        *signoff = keys.signoff;
        if delivery != Delivery::Push {
            *pull_request_feedback = keys.pull_request_feedback;
            checks.clone_from(&keys.checks);
            *draft = keys.draft;
            labels.clone_from(&keys.labels);
            reviewers.clone_from(&keys.reviewers);
        }
    }
    binding
}

/// Returns the name under which the state holds a field of the receipt.
fn receipt_state_field(field: &Name) -> Name {
    name(format!("receipt.{field}"))
}
