//! Compiles `parallel`, `each` and `branch`.

use std::collections::BTreeMap;

use zeroshot_protocol::graph::{Arm, Field, Join, Labels, Node, Par, Type};
use zeroshot_protocol::text::Name;

use super::build::{self, name, path};
use super::compiler::Compiler;
use super::fragment::{FailureCase, OnRejection, UnroutedNode};
use super::items::{ANSWER_SIGNAL, Case, Each, Item, ItemKind};
use super::scope::{EachScope, Scope};

impl Compiler {
    pub fn compile_parallel(
        &mut self,
        node_name: Name,
        group: &Item,
        scope: &mut Scope,
        on_rejection: OnRejection,
    ) -> UnroutedNode {
        let scope_before = scope.clone();
        let mut branches = Vec::new();
        let mut error_guards = Vec::new();
        let mut has_nested_group = false;
        for item in group.children() {
            let mut branch_scope = scope_before.clone();
            if matches!(item.kind, ItemKind::Work(_) | ItemKind::Deliver(_)) {
                let branch = self.compile_unrouted(item, &mut branch_scope, on_rejection);
                error_guards.extend(branch.failures.into_iter().map(|failure| failure.when));
                branches.push(branch.node);
            } else {
                has_nested_group = true;
                let branch_name = name(format!("{node_name}.part{}", branches.len()));
                branches.push(self.compile_list(branch_name, &[item], &mut branch_scope, false));
            }
            scope.outputs.extend(branch_scope.outputs);
            scope.answers.extend(branch_scope.answers);
        }
        // A `fail` in a branch does not end the run. It only keeps the join from being reached.
        let join_failed = build::group_ended_as(&node_name, "joined", &["quorum_unreachable"]);
        if has_nested_group {
            error_guards.push(join_failed.clone());
        }
        if branches.is_empty() {
            branches.push(self.no_op(name(format!("{node_name}.part"))));
        }
        let failure = FailureCase {
            when: build::any(error_guards).unwrap_or(join_failed),
            suffix: "failed",
        };
        let par = Par {
            name: node_name,
            state: Type::Null {},
            branches: build::non_empty(branches),
            join: Join::All {},
            promoted_state_paths: Vec::new(),
        };
        UnroutedNode {
            node: Node::Par(par),
            failures: vec![failure],
            rejected: group.rejection_guard(scope),
        }
    }

    pub fn compile_each(
        &mut self,
        item: &Item,
        each: &Each,
        scope: &mut Scope,
        on_rejection: OnRejection,
    ) -> UnroutedNode {
        let node_name = self.register_name(item, scope);
        let mut body_scope = scope.clone();
        body_scope.each = Some(EachScope {
            name: item.name.clone(),
            item_fields: self.item_fields(item, &each.over, scope),
            collects_outputs: true,
        });
        let mut failures = vec![FailureCase {
            when: build::group_ended_as(&node_name, "overflow", &["overflow"]),
            suffix: "overflow",
        }];
        let outputs = each.collected_outputs().into_keys();
        let mut collected: Vec<_> = outputs.map(|field| path([&item.name, field])).collect();
        if !collected.is_empty() {
            scope.outputs.insert(item.name.clone());
        }

        let mut rejected = None;
        let body = if let [check] = item.checks()[..] {
            // A lone check is routed after the map, so that every item gets its verdict.
            let unrouted = self.compile_unrouted(check, &mut body_scope, on_rejection);
            for failure in unrouted.failures {
                failures.push(FailureCase {
                    when: build::in_any_item(failure.when),
                    ..failure
                });
            }
            if on_rejection != OnRejection::FailRun {
                collected.push(path([&check.feedback_field()]));
            }
            rejected = unrouted.rejected.map(build::in_any_item);
            unrouted.node
        } else {
            let body_name = name(format!("{node_name}.item"));
            self.compile_list(
                body_name,
                &Vec::from_iter(&each.items),
                &mut body_scope,
                false,
            )
        };
        let node = build::map(node_name, &each.over, each.max_items, body, collected);
        UnroutedNode {
            node,
            failures,
            rejected,
        }
    }

    /// Returns the fields of the records in the list `over`. After an error, it returns none.
    fn item_fields(&mut self, item: &Item, over: &Name, scope: &Scope) -> BTreeMap<Name, Field> {
        let pointer = item.pointer.join("over");
        let is_readable = self.check_readable(over, &pointer, scope);
        let list_type = self.field_type(over);
        if let Some(Type::Record { fields }) = list_type.items()
            && !fields.is_empty()
            && fields.values().all(|field| field.required)
        {
            return fields.clone();
        }
        if is_readable {
            let message = format!(
                "`{over}` is {list_type}, and `over` needs a list of records with no optional \
                 field; write it like `[{{path: string}}]`"
            );
            self.error(&pointer, "type-mismatch", message);
        }
        BTreeMap::new()
    }

    /// Compiles a `branch`. If `ends_run` is set, each case ends the run.
    pub fn compile_branch(
        &mut self,
        item: &Item,
        cases: &[Case],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Node {
        let node_name = self.register_unique_name(item, scope, "branch");
        let Some((decider, answers)) = scope.answers.get(&item.name).cloned() else {
            let hint = self.hint(&item.name, scope.answers.keys());
            let message = format!(
                "`{}` is not an `ask` or `review` with `answers` that always runs before \
                 this{hint}",
                item.name
            );
            self.error(&item.name_pointer, "not-dominated", message);
            return self.no_op(node_name);
        };
        let scope_before = scope.clone();
        let mut unhandled = (*answers).clone();
        let mut arms = Vec::new();
        for case in cases {
            for label in &case.labels {
                if !unhandled.remove(label) {
                    self.report_invalid_label(case, label, &answers);
                }
            }
            let mut case_scope = scope_before.enter_case(&case.labels[0]);
            let case_name = name(format!("{node_name}.{}", case.labels[0]));
            let node = self.compile_list(
                case_name,
                &Vec::from_iter(&case.items),
                &mut case_scope,
                ends_run,
            );
            let when = build::has_signal(&decider, ANSWER_SIGNAL, build::labels(&case.labels));
            arms.push(Arm { when, node });
            scope.outputs.extend(case_scope.outputs);
        }
        if !unhandled.is_empty() {
            let labels: Vec<_> = unhandled.iter().map(|label| format!("`{label}`")).collect();
            let message = format!(
                "no case is taken when `{}` answers {}; add one, with `[]` to do nothing",
                item.name,
                labels.join(" or ")
            );
            self.error(&item.pointer.join("cases"), "not-exhaustive", message);
        }
        // Admission wants a choice to cover the decider's errors too, although they end the run
        // earlier. So the last case becomes `otherwise`.
        match arms.pop() {
            None => self.no_op(node_name),
            Some(only) if arms.is_empty() => only.node,
            Some(last) => build::choice(node_name, arms, Some(last.node)),
        }
    }

    /// Reports a label of `case` that is not one of the `answers`, or that an earlier case has.
    fn report_invalid_label(&mut self, case: &Case, label: &Name, answers: &Labels) {
        let message = if answers.contains(label) {
            format!("`{label}` has another case too; keep one")
        } else {
            let hint = self.hint(label, answers.iter());
            format!("`{label}` is not one of the answers{hint}")
        };
        self.error(&case.pointer, "guard-labels", message);
    }
}
