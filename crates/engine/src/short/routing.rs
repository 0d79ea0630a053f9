//! Compiles lists of items to nodes, and adds a route for every error and every rejection.

use zeroshot_protocol::graph::{Arm, Guard, Node, Type};
use zeroshot_protocol::text::Name;

use super::MISPLACED;
use super::build::{self, NO_ITEMS, name};
use super::compiler::Compiler;
use super::fragment::{Fragment, OnRejection, UnroutedNode};
use super::items::{Item, ItemKind};
use super::scope::Scope;
use super::syntax::DeliveryMode;
use crate::document::Pointer;

/// Ends the name of the arm that skips the rest of a round after a rejection.
pub const REPAIR_ARM_SUFFIX: &str = ".repair";

impl Compiler {
    /// Compiles the file's top-level items to the graph's root, which is always a `seq`.
    pub fn compile_root(&mut self, items: &[Item]) -> Node {
        let root_name = name("run.all");
        match self.compile_list(
            root_name.clone(),
            &Vec::from_iter(items),
            &mut Scope::default(),
            true,
        ) {
            root @ Node::Seq(_) => root,
            only => build::seq(root_name, vec![only]),
        }
    }

    /// Compiles a list of items to one node. If `ends_run` is set, every route through that node
    /// ends in `succeed` or `fail`.
    pub fn compile_list(
        &mut self,
        node_name: Name,
        items: &[&Item],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Node {
        let fragments = self.compile_fragments(items, scope, ends_run);
        self.join_fragments(node_name, fragments)
    }

    /// Works like [`Self::compile_list`], but returns the fragments without joining them.
    pub fn compile_fragments(
        &mut self,
        items: &[&Item],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Vec<Fragment> {
        let mut fragments = Vec::new();
        for (index, &item) in items.iter().enumerate() {
            let rest = &items[index + 1..];
            let is_last_of_run = ends_run && rest.is_empty();
            // Each of the first three arms compiles the remainder of the list too.
            match &item.kind {
                ItemKind::Loop(loop_item)
                    if loop_item.prefers_stages() || !loop_item.trailing_items().is_empty() =>
                {
                    fragments.extend(self.compile_loop(item, loop_item, rest, scope, ends_run));
                    return fragments;
                }
                ItemKind::Branch(cases) if is_last_of_run => {
                    fragments.push(Fragment::Node(
                        self.compile_branch(item, cases, scope, true),
                    ));
                    return fragments;
                }
                ItemKind::Deliver(deliver)
                    if is_last_of_run
                        && (self.result_fields.is_empty()
                            || deliver.mode == DeliveryMode::Comment) =>
                {
                    let node =
                        self.compile_final_delivery(item, deliver, scope, OnRejection::FailRun);
                    fragments.push(Fragment::Node(node));
                    return fragments;
                }
                _ => fragments.extend(self.compile_item(item, scope, OnRejection::FailRun)),
            }
        }
        if ends_run && !items.last().is_some_and(|last| last.always_ends_run()) {
            let succeed = self.compile_succeed(scope.final_node_name(), None);
            fragments.push(Fragment::Node(succeed));
        }
        fragments
    }

    /// Joins fragments into one node. Each set of exits becomes a choice. Its `otherwise` is the
    /// next node, or all remaining nodes if one of its arms skips them.
    pub fn join_fragments(&mut self, node_name: Name, fragments: Vec<Fragment>) -> Node {
        let mut reversed_nodes = Vec::new();
        for fragment in fragments.into_iter().rev() {
            let node = match fragment {
                Fragment::Node(node) => node,
                Fragment::Exits {
                    name: choice_name,
                    arms,
                    skips_rest,
                } => {
                    let nested = if skips_rest {
                        std::mem::take(&mut reversed_nodes)
                    } else {
                        Vec::from_iter(reversed_nodes.pop())
                    };
                    let otherwise =
                        self.seq_from_reversed(name(format!("{choice_name}.passed")), nested);
                    build::choice(choice_name, arms, Some(otherwise))
                }
            };
            reversed_nodes.push(node);
        }
        self.seq_from_reversed(node_name, reversed_nodes)
    }

    /// Returns a node that runs `nodes` from last to first. It is a `seq` only if there are
    /// several.
    fn seq_from_reversed(&mut self, node_name: Name, mut nodes: Vec<Node>) -> Node {
        nodes.reverse();
        match nodes.len() {
            0 => self.no_op(node_name),
            1 => nodes.remove(0),
            _ => build::seq(node_name, nodes),
        }
    }

    /// Returns a node that does nothing, which is a map over a list that is always empty.
    pub fn no_op(&mut self, node_name: Name) -> Node {
        let list = name(NO_ITEMS);
        self.declare_field(&list, &build::array_of(Type::Null {}), &Pointer::root());
        let body = build::fail(name(format!("{node_name}.never")), name("unreachable"));
        build::map(node_name, &list, 1.into(), body, Vec::new())
    }

    /// Compiles one item, with the routes for its failures.
    pub fn compile_item(
        &mut self,
        item: &Item,
        scope: &mut Scope,
        on_rejection: OnRejection,
    ) -> Vec<Fragment> {
        let node = match &item.kind {
            ItemKind::Loop(loop_item) => {
                return self.compile_loop(item, loop_item, &[], scope, false);
            }
            ItemKind::Sequence(items) => {
                let node_name = self.register_name(item, scope);
                self.compile_list(node_name, &Vec::from_iter(items), scope, false)
            }
            ItemKind::Branch(cases) => self.compile_branch(item, cases, scope, false),
            ItemKind::Fail => {
                let node_name = self.register_unique_name(item, scope, "end");
                build::fail(node_name, item.name.clone())
            }
            ItemKind::Succeed => {
                let node_name = self.register_unique_name(item, scope, "end");
                self.compile_succeed(node_name, None)
            }
            ItemKind::Work(_)
            | ItemKind::Deliver(_)
            | ItemKind::Parallel { .. }
            | ItemKind::Each(_) => {
                let node_name = self.register_name(item, scope);
                let unrouted = self.compile_unrouted(item, scope, on_rejection);
                return self.add_routes(item, node_name, unrouted, on_rejection);
            }
        };
        vec![Fragment::Node(node)]
    }

    /// Compiles an agent, command, delivery, `parallel` or `each`, without routing its failures.
    pub fn compile_unrouted(
        &mut self,
        item: &Item,
        scope: &mut Scope,
        on_rejection: OnRejection,
    ) -> UnroutedNode {
        let node_name = self.register_name(item, scope);
        if let Some(loop_name) = &scope.repair_loop
            && item.is_check()
            && on_rejection == OnRejection::FailRun
        {
            let message = format!(
                "from here, a rejection cannot go back to `{loop_name}`; put the check in that \
                 loop's own steps, in a `parallel` there, or in a loop of its own"
            );
            self.error(&item.name_pointer, MISPLACED, message);
        }
        let node = match &item.kind {
            ItemKind::Work(work) => self.compile_work(item, work, scope, on_rejection),
            ItemKind::Deliver(deliver) => {
                Node::Verifier(self.compile_delivery(item, deliver, scope, on_rejection))
            }
            ItemKind::Parallel { .. } => {
                return self.compile_parallel(node_name, item, scope, on_rejection);
            }
            ItemKind::Each(each) => return self.compile_each(item, each, scope, on_rejection),
            _ => self.no_op(node_name),
        };
        UnroutedNode::for_executable(item, node)
    }

    /// Returns the item's node, followed by the exits for its failures and its rejection.
    pub fn add_routes(
        &mut self,
        item: &Item,
        node_name: Name,
        unrouted: UnroutedNode,
        on_rejection: OnRejection,
    ) -> Vec<Fragment> {
        let reason_prefix = match &item.kind {
            ItemKind::Deliver(deliver) if deliver.mode == DeliveryMode::Comment => "comment",
            ItemKind::Deliver(_) => "delivery",
            _ => item.name.as_str(),
        };
        let fail_arm = |when: Guard, suffix: &str| {
            let reason = name(format!("{reason_prefix}_{suffix}"));
            let node = build::fail(name(format!("{node_name}.{suffix}")), reason);
            Arm { when, node }
        };
        let mut arms = Vec::new();
        for failure in unrouted.failures {
            arms.push(fail_arm(failure.when, failure.suffix));
        }
        let mut skips_rest = false;
        if let Some(when) = unrouted.rejected {
            match on_rejection {
                OnRejection::FailRun => arms.push(fail_arm(when, "rejected")),
                OnRejection::SkipRestOfRound => {
                    let node = self.no_op(name(format!("{node_name}{REPAIR_ARM_SUFFIX}")));
                    arms.push(Arm { when, node });
                    skips_rest = true;
                }
                OnRejection::FinishRound => {}
            }
        }
        let exits = Fragment::Exits {
            name: name(format!("{node_name}.check")),
            arms,
            skips_rest,
        };
        vec![Fragment::Node(unrouted.node), exits]
    }
}
