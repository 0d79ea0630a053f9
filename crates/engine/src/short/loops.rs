//! Compiles loops.
//!
//! A graph has no `break`, and a loop's `until` may test only nodes that run in every round. So a
//! short file's loop is compiled in one of two ways:
//!
//! - A *plain* loop runs all its checks in every round, and ends through `until`.
//! - A *staged* loop skips the rest of a round after a rejection. It has no `until`, so it contains
//!   everything that follows it in the file, and ends when a round reaches the end of the run.

use zeroshot_protocol::graph::{self, Arm, Guard, Node, Type};
use zeroshot_protocol::text::Name;

use super::build::{self, name};
use super::compiler::Compiler;
use super::fragment::{Fragment, OnRejection};
use super::items::{Item, ItemKind, Loop, WorkKind};
use super::scope::Scope;
use super::{MISPLACED, SYNTAX};

impl Loop {
    /// Returns whether a round has anything to skip after a rejection, so that the loop should be
    /// staged if its position allows.
    pub fn prefers_stages(&self) -> bool {
        let stages = self.items.iter().filter(|item| item.has_checks());
        stages.count() > 1 || self.needs_stages()
    }

    /// Returns whether the loop cannot be plain. `until` cannot test the items of a map, and
    /// neither a delivery nor the reviews after a recheck may run after a rejection.
    fn needs_stages(&self) -> bool {
        let mut stages = self.items.iter().filter(|item| item.has_checks());
        stages.any(|stage| {
            matches!(stage.kind, ItemKind::Each(_) | ItemKind::Deliver(_))
                || stage.is_work(WorkKind::Recheck)
        })
    }

    /// Returns the items that are repeated: those up to the last check, or all if there is no
    /// check.
    pub fn repeated_items(&self) -> &[Item] {
        match self.items.iter().rposition(Item::has_checks) {
            Some(last_check) => &self.items[..=last_check],
            None => &self.items,
        }
    }

    /// Returns the items after the last check. They run once, after that check has accepted.
    pub fn trailing_items(&self) -> &[Item] {
        &self.items[self.repeated_items().len()..]
    }

    fn to_node(&self, node_name: Name, body: Node, until: Option<Guard>) -> Node {
        Node::Loop(graph::Loop {
            name: node_name,
            state: Type::Null {},
            body: Box::new(body),
            max_iterations: self.rounds,
            max_iterations_input: self.rounds_from.clone(),
            until,
            promoted_state_paths: Vec::new(),
        })
    }
}

impl Compiler {
    /// Compiles a loop and the `rest` of its list. `ends_run` says whether that list ends the run.
    pub fn compile_loop(
        &mut self,
        item: &Item,
        loop_item: &Loop,
        rest: &[&Item],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Vec<Fragment> {
        if let Some(path) = &loop_item.rounds_from
            && !self.is_integer_input(path)
        {
            let message = format!("`{path}` is not an integer in the input; declare it in `input`");
            self.error(&item.pointer.join("roundsFrom"), "loop-input", message);
        }
        let mut following = Vec::from_iter(loop_item.trailing_items());
        following.extend(rest);
        let is_staged = loop_item.needs_stages() || (ends_run && loop_item.prefers_stages());
        if !is_staged {
            let mut fragments = self.compile_plain_loop(item, loop_item, scope);
            fragments.extend(self.compile_fragments(&following, scope, ends_run));
            return fragments;
        }
        if !ends_run {
            let message = "a loop with an `each`, a `recheck` or a delivery among its checks \
                           cannot be nested here; move it to the top level";
            self.error(&item.name_pointer, MISPLACED, message);
        }
        self.compile_staged_loop(item, loop_item, &following, scope)
    }

    fn compile_plain_loop(
        &mut self,
        item: &Item,
        loop_item: &Loop,
        scope: &mut Scope,
    ) -> Vec<Fragment> {
        let node_name = self.register_name(item, scope);
        let round = loop_item.repeated_items();
        let mut round_scope = self.enter_loop(item, round, scope);
        let mut body_fragments = Vec::new();
        let mut rejection_guards = Vec::new();
        for step in round {
            let on_rejection = if step.has_checks() {
                OnRejection::FinishRound
            } else {
                OnRejection::FailRun
            };
            body_fragments.extend(self.compile_item(step, &mut round_scope, on_rejection));
            rejection_guards.extend(step.rejection_guard(&round_scope));
        }
        scope.outputs = round_scope.outputs;
        scope.answers = round_scope.answers;

        let body = self.join_fragments(name(format!("{node_name}.round")), body_fragments);
        let rejected = build::any(rejection_guards);
        let until = rejected.clone().map(build::not);
        let mut fragments = vec![Fragment::Node(loop_item.to_node(
            node_name.clone(),
            body,
            until,
        ))];
        if let Some(rejected) = rejected {
            fragments.push(Fragment::Exits {
                name: name(format!("{node_name}.check")),
                arms: vec![exhausted_arm(item, &node_name, rejected)],
                skips_rest: false,
            });
        }
        fragments
    }

    /// Compiles a staged loop, whose body ends with the `following` items and the end of the run.
    fn compile_staged_loop(
        &mut self,
        item: &Item,
        loop_item: &Loop,
        following: &[&Item],
        scope: &mut Scope,
    ) -> Vec<Fragment> {
        let node_name = self.register_name(item, scope);
        let round = loop_item.repeated_items();
        let mut round_scope = self.enter_loop(item, round, scope);
        let mut body_fragments = Vec::new();
        let mut ends_with_delivery = false;
        for (index, step) in round.iter().enumerate() {
            let on_rejection = if step.has_checks() {
                OnRejection::SkipRestOfRound
            } else {
                OnRejection::FailRun
            };
            let is_last_of_run = index + 1 == round.len() && following.is_empty();
            if let ItemKind::Deliver(deliver) = &step.kind
                && is_last_of_run
                && self.result_fields.is_empty()
            {
                let node = self.compile_final_delivery(step, deliver, &round_scope, on_rejection);
                body_fragments.push(Fragment::Node(node));
                ends_with_delivery = true;
            } else {
                body_fragments.extend(self.compile_item(step, &mut round_scope, on_rejection));
            }
        }
        scope.outputs = round_scope.outputs;
        scope.answers = round_scope.answers;
        if !ends_with_delivery {
            body_fragments.extend(self.compile_fragments(following, scope, true));
        }

        let body = self.join_fragments(name(format!("{node_name}.round")), body_fragments);
        // A successful round ends the run, so a loop that ends at all has run out of rounds.
        let has_ended =
            build::group_ended_as(&node_name, "terminated", &["converged", "exhausted"]);
        let arm = exhausted_arm(item, &node_name, has_ended);
        let after_loop = build::choice(name(format!("{node_name}.check")), vec![arm], None);
        vec![
            Fragment::Node(loop_item.to_node(node_name, body, None)),
            Fragment::Node(after_loop),
        ]
    }

    fn is_integer_input(&self, path: &[Name]) -> bool {
        let input = self.input_type();
        let found = path.iter().try_fold(&input, |outer, name| match outer {
            Type::Record { fields } => Some(&fields.get(name)?.r#type),
            _ => None,
        });
        found == Some(&Type::Integer {})
    }

    /// Declares a feedback field for each check in a loop's `round`, and returns the scope in which
    /// the round is compiled.
    fn enter_loop(&mut self, item: &Item, round: &[Item], scope: &Scope) -> Scope {
        let mut round_scope = Scope {
            repair_loop: Some(item.name.clone()),
            is_in_loop: true,
            has_recheck: round.iter().any(|step| step.is_work(WorkKind::Recheck)),
            ..scope.clone()
        };
        for step in round {
            let feedback_type = match step.kind {
                ItemKind::Each(_) => build::array_of(Type::String {}),
                _ => Type::String {},
            };
            for check in step.checks() {
                let field = check.feedback_field();
                if self.readable_inputs.contains(&field)
                    || self.all_outputs.contains(&field)
                    || !round_scope.feedback.insert(field.clone())
                {
                    let message =
                        format!("`{field}`, where this check's messages go, is taken; rename one");
                    self.error(&check.name_pointer, "duplicate-name", message);
                }
                self.declare_field(&field, &feedback_type, &check.name_pointer);
                self.state.feedback.insert(field);
            }
        }
        let has_checks = round_scope.feedback != scope.feedback;
        let has_repair = round
            .iter()
            .flat_map(Item::walk)
            .any(|step| step.is_work(WorkKind::Step));
        if has_checks && !has_repair {
            let message =
                "nothing would fix what this loop's checks reject; add a `step` before them";
            self.error(&item.name_pointer, SYNTAX, message);
        }
        round_scope
    }
}

/// Returns the arm that fails the run because a loop ran out of rounds.
fn exhausted_arm(item: &Item, node_name: &Name, when: Guard) -> Arm {
    let reason = name(format!("{}_exhausted", item.name));
    let node = build::fail(name(format!("{node_name}.exhausted")), reason);
    Arm { when, node }
}
