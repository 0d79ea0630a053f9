//! Adds a delivery to a full graph, or changes the kind of the one that it has.
//!
//! The delivery takes the place of the `succeed` node at which a run ended. If it sends the work
//! back, the loop around it starts its next round. A graph with no such loop is put into one.

use std::collections::BTreeMap;

use zeroshot_protocol::follow_up::DeliverMode;
use zeroshot_protocol::graph::{
    Arm, Channel, DataSource, Delivery, Executable, Field, Graph, Loop, Node, Succeed, Type,
};
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::text::Name;

use crate::check::{Admitted, contracts};
use crate::short::build::{self, NO_ITEMS, name, path};
use crate::short::delivery_worker;

/// The rounds of a loop that is added. The first one has the finished run's results.
const ROUNDS: u8 = 6;

type Fields = BTreeMap<Name, Field>;

/// A process that is yet to be admitted.
pub struct WithDelivery {
    pub graph: Graph,
    pub plan: RuntimePlan,
    pub delivery: Executable,
    /// Whether the earlier graph was put into a loop.
    pub has_new_loop: bool,
}

/// Where the run would go on if nothing at a node ended it.
#[derive(PartialEq)]
enum Continuation {
    NextRound,
    EndOfGraph,
    OtherNodes,
}

/// Puts a delivery in the place of the node `end`, which is a `succeed` or the earlier delivery.
pub fn add(admitted: &Admitted, end: &Name, mode: DeliverMode) -> Result<WithDelivery, String> {
    let mut graph = admitted.graph().clone();
    let route = route_to(&admitted.graph().root, end).ok_or("its last node is missing")?;
    let earlier = route[0].executable();
    if let Some(earlier) = earlier {
        check_is_replaceable(earlier, route.get(1).copied())?;
    }
    let continuation = continuation(&route);
    let (delivery, kind) = delivery_node(earlier, mode);
    let fields = state_fields(&delivery);
    let can_repair = continuation != Continuation::OtherNodes;
    let routes = routes_after(&delivery, kind, can_repair, &fields);
    let nodes = [Node::Verifier(delivery.clone()), routes];
    replace(&mut graph.root, end, &nodes, &fields);
    update_types(&mut graph.root, &fields);
    let has_new_loop = continuation == Continuation::EndOfGraph;
    if has_new_loop {
        graph.root = in_repair_loop(graph.root);
    }
    let mut plan = admitted.plan().clone();
    let binding = plan.nodes.entry(delivery.name.clone());
    adapt_binding(binding.or_insert(Binding::delivering(kind)), kind);
    Ok(WithDelivery {
        graph,
        plan,
        delivery,
        has_new_loop,
    })
}

/// Returns the node `end`, followed by the groups around it from the inside out.
fn route_to<'a>(node: &'a Node, end: &Name) -> Option<Vec<&'a Node>> {
    let mut route = match node.name() == end {
        true => Vec::new(),
        false => node
            .children()
            .into_iter()
            .find_map(|child| route_to(child, end))?,
    };
    route.push(node);
    Some(route)
}

/// The nodes that follow a delivery in its `seq` are dropped with it, so they must only route.
fn check_is_replaceable(earlier: &Executable, parent: Option<&Node>) -> Result<(), String> {
    if !earlier.worker.delivers_files() {
        return Err("it posts a comment, and a process has one delivery".into());
    }
    let siblings = parent.filter(|parent| matches!(parent, Node::Seq(_)));
    let work = siblings
        .into_iter()
        .flat_map(Node::walk)
        .filter_map(Node::executable);
    let mut from_delivery = work.skip_while(|node| node.name != earlier.name);
    match from_delivery.nth(1) {
        Some(later) => Err(format!("`{}` comes after its own delivery", later.name)),
        None => Ok(()),
    }
}

fn continuation(route: &[&Node]) -> Continuation {
    for (child, parent) in route.iter().zip(&route[1..]) {
        let is_last = parent.children().last().map(|last| last.name()) == Some(child.name());
        match parent {
            Node::Choice(_) => {}
            Node::Seq(_) if is_last || child.executable().is_some() => {}
            Node::Loop(Loop { until: None, .. }) => return Continuation::NextRound,
            _ => return Continuation::OtherNodes,
        }
    }
    Continuation::EndOfGraph
}

/// Returns the delivery's node. It keeps the input and the feedback of the one that it replaces.
fn delivery_node(earlier: Option<&Executable>, mode: DeliverMode) -> (Executable, Delivery) {
    let (worker, kind) = delivery_worker(mode.into());
    let outcomes = build::labels(
        contracts::delivery_labels(kind)
            .iter()
            .chain([&Delivery::REPAIR]),
    );
    let mut node = Executable {
        name: name("deliver"),
        worker,
        instructions: None,
        input: Type::Null {},
        output: contracts::git_receipt(kind, outcomes.clone(), &Type::Null {}),
        input_bindings: Vec::new(),
        write_bindings: Vec::new(),
        timeout_ms: None,
        attempts: 1.into(),
        signals: Some([(name("delivery"), outcomes)].into()),
        diagnostic: Some(contracts::message_diagnostic()),
    };
    if let Some(earlier) = earlier.cloned() {
        node.name = earlier.name;
        node.input = earlier.input;
        node.input_bindings = earlier.input_bindings;
        node.timeout_ms = earlier.timeout_ms;
        node.write_bindings = earlier.write_bindings;
        node.write_bindings
            .retain(|binding| binding.value.channel == Channel::Diagnostic);
    }
    for (field, _) in receipt_fields(&node.output) {
        let target = path([&state_name(field)]);
        let binding = build::write_binding(target, &node.name, Channel::Out, field);
        node.write_bindings.push(binding);
    }
    (node, kind)
}

/// Returns the choice that ends the run after the delivery, unless the work can go back for repair.
fn routes_after(delivery: &Executable, kind: Delivery, can_repair: bool, fields: &Fields) -> Node {
    let bindings = receipt_fields(&delivery.output).map(|(field, _)| {
        build::input_binding(DataSource::State, path([field]), &state_name(field))
    });
    let delivered = build::labels(&contracts::delivery_labels(kind)[..1]);
    let arms = vec![
        Arm {
            when: build::has_error(&delivery.name),
            node: fail("failed"),
        },
        Arm {
            when: build::has_signal(&delivery.name, "delivery", delivered),
            node: Node::Succeed(Succeed {
                name: name("added_delivery.done"),
                output: delivery.output.clone(),
                bindings: bindings.collect(),
            }),
        },
    ];
    let otherwise = if can_repair {
        // The format has no node that does nothing, but a map over no items is one.
        let never = fail("unreachable");
        let no_op = build::map(
            name("deliver.repair"),
            &name(NO_ITEMS),
            1.into(),
            never,
            Vec::new(),
        );
        with_state(no_op, fields)
    } else {
        fail("rejected")
    };
    let choice = build::choice(name("added_delivery.check"), arms, Some(otherwise));
    with_state(choice, fields)
}

/// Puts `nodes` in the place of `end`, and declares `fields` in each group around them. Returns
/// false if `end` is not in `node`.
fn replace(node: &mut Node, end: &Name, nodes: &[Node], fields: &Fields) -> bool {
    if node.name() == end {
        *node = build::seq(name("added_delivery"), nodes.into());
    } else if let Node::Seq(seq) = node
        && let Some(index) = seq.children.iter().position(|child| child.name() == end)
    {
        seq.children = build::non_empty([&seq.children[..index], nodes].concat());
    } else {
        let mut children = node.children_mut().into_iter();
        if !children.any(|child| replace(child, end, nodes, fields)) {
            return false;
        }
    }
    declare(node, fields);
    true
}

/// Gives `fields` their new types wherever a delivery that was added earlier has declared them.
fn update_types(node: &mut Node, fields: &Fields) {
    if let Some(Type::Record { fields: declared }) = node.state_mut() {
        for (name, field) in declared {
            if let Some(new) = fields.get(name) {
                *field = new.clone();
            }
        }
    }
    for child in node.children_mut() {
        update_types(child, fields);
    }
}

fn in_repair_loop(root: Node) -> Node {
    let fields = match root.scope() {
        Some((Type::Record { fields }, _)) => fields.clone(),
        _ => Fields::new(),
    };
    let loop_name = name("delivery_attempts");
    let exhausted = Arm {
        when: build::group_ended_as(&loop_name, "terminated", &["converged", "exhausted"]),
        node: fail("attempts_exhausted"),
    };
    let rounds = Node::Loop(Loop {
        name: loop_name,
        state: Type::Null {},
        body: Box::new(root),
        max_iterations: ROUNDS.into(),
        max_iterations_input: None,
        until: None,
        promoted_state_paths: Vec::new(),
    });
    let check = build::choice(name("delivery_attempts.check"), vec![exhausted], None);
    let children = [rounds, check].map(|group| with_state(group, &fields));
    with_state(
        build::seq(name("delivery_attempts.all"), children.into()),
        &fields,
    )
}

/// Removes the settings of an earlier delivery that this kind refuses.
fn adapt_binding(binding: &mut Binding, kind: Delivery) {
    let Binding::GitDelivery {
        pull_request_feedback,
        draft,
        labels,
        reviewers,
        ..
    } = binding
    else {
        return;
    };
    *draft &= matches!(kind, Delivery::PullRequest(_));
    if kind == Delivery::Push {
        *pull_request_feedback = Default::default();
        labels.clear();
        reviewers.clear();
    }
}

/// Returns the fields of the state that the added nodes use.
fn state_fields(delivery: &Executable) -> Fields {
    let field = |r#type, required| Field { r#type, required };
    let receipt = receipt_fields(&delivery.output);
    let receipt = receipt.map(|(name, one)| (state_name(name), field(one.r#type.clone(), false)));
    let no_items = (name(NO_ITEMS), field(build::array_of(Type::Null {}), true));
    receipt.chain([no_items]).collect()
}

fn receipt_fields(output: &Type) -> impl Iterator<Item = (&Name, &Field)> {
    let fields = match output {
        Type::Record { fields } => Some(fields),
        _ => None,
    };
    fields.into_iter().flatten()
}

fn state_name(receipt_field: &Name) -> Name {
    name(format!("added_delivery.{receipt_field}"))
}

fn fail(suffix: &str) -> Node {
    let reason = name(format!("delivery_{suffix}"));
    build::fail(name(format!("added_delivery.{suffix}")), reason)
}

fn with_state(mut group: Node, fields: &Fields) -> Node {
    declare(&mut group, fields);
    group
}

fn declare(group: &mut Node, added: &Fields) {
    match group.state_mut() {
        Some(Type::Record { fields }) => fields.extend(added.clone()),
        Some(state) => {
            *state = Type::Record {
                fields: added.clone(),
            }
        }
        None => {}
    }
}
