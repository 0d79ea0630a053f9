//! `parallel`, `each` and `branch`.

use std::collections::BTreeMap;

use zeroshot_protocol::graph::{Arm, Join, Node, Par, Type};
use zeroshot_protocol::text::Name;

use super::Compiler;
use super::build::{self, any, ended, name, path, signals};
use super::items::{Case, Each, Item, Kind};
use super::route::{Rejection, Stage, are_against};
use super::scope::{InEach, Scope, feedback_of};
use super::work::ANSWER;
use crate::spelling;

impl Compiler {
    pub(super) fn parallel(
        &mut self,
        own: Name,
        group: &Item,
        scope: &mut Scope,
        rejection: Rejection,
    ) -> Stage {
        let (mut branches, mut errors) = (Vec::new(), Vec::new());
        let before = scope.clone();
        let mut has_inner_routes = false;
        for item in group.children() {
            let mut inner = before.clone();
            if matches!(item.kind, Kind::Work(_) | Kind::Deliver(_)) {
                let stage = self.stage(item, &mut inner, rejection);
                errors.extend(stage.failures.into_iter().map(|(guard, _)| guard));
                branches.push(stage.node);
            } else {
                has_inner_routes = true;
                branches.push(self.list(
                    name(format!("{own}.part{}", branches.len())),
                    &[item],
                    &mut inner,
                    false,
                ));
            }
            scope.outputs.extend(inner.outputs);
            scope.answers.extend(inner.answers);
        }
        // A `fail` in a branch does not end the run. It only keeps the join from being reached.
        errors.extend(has_inner_routes.then(|| ended(&own, "joined", &["quorum_unreachable"])));
        if branches.is_empty() {
            branches.push(self.nothing(name(format!("{own}.part"))));
        }
        let failures =
            any(errors).unwrap_or_else(|| ended(&own, "joined", &["quorum_unreachable"]));
        let par = Par {
            name: own,
            state: Type::Null {},
            branches: build::several(branches),
            join: Join::All {},
            promoted_state_paths: Vec::new(),
        };
        Stage {
            node: Node::Par(par),
            failures: vec![(failures, "failed")],
            rejected: are_against(group, scope),
        }
    }

    pub(super) fn each(
        &mut self,
        item: &Item,
        each: &Each,
        scope: &mut Scope,
        rejection: Rejection,
    ) -> Stage {
        let (own, Each { over, most, items }) = (self.place(item, scope), each);
        let parts = match (
            self.is_readable(over, &item.at.to("over"), scope),
            self.type_of(over).items(),
        ) {
            (_, Some(Type::Record { fields }))
                if !fields.is_empty() && fields.values().all(|field| field.required) =>
            {
                fields.clone()
            }
            (false, _) => Default::default(),
            _ => {
                let message = format!(
                    "`{over}` is {}, and `over` needs a list of records with no optional field; write it like `[{{path: string}}]`",
                    self.type_of(over)
                );
                self.refuse(&item.at.to("over"), "type-mismatch", message);
                Default::default()
            }
        };
        let each = InEach {
            name: item.name.clone(),
            item: parts,
            collects: true,
        };
        let mut inner = Scope {
            each: Some(each),
            ..scope.clone()
        };
        let mut failures = vec![(ended(&own, "overflow", &["overflow"]), "overflow")];
        let mut collected: Vec<_> = collected(items)
            .map(|(field, _)| path([&item.name, field]))
            .collect();
        scope
            .outputs
            .extend((!collected.is_empty()).then(|| item.name.clone()));
        let (body, rejected) = match item.checks()[..] {
            [check] => {
                let stage = self.stage(check, &mut inner, rejection);
                failures.extend(
                    stage
                        .failures
                        .into_iter()
                        .map(|(guard, how)| (build::in_any_item(guard), how)),
                );
                collected.extend(
                    (rejection != Rejection::Fails).then(|| path([&feedback_of(&check.name)])),
                );
                (stage.node, stage.rejected.map(build::in_any_item))
            }
            _ => (
                self.list(
                    name(format!("{own}.item")),
                    &Vec::from_iter(items),
                    &mut inner,
                    false,
                ),
                None,
            ),
        };
        Stage {
            node: build::map(own, over, *most, body, collected),
            failures,
            rejected,
        }
    }

    pub(super) fn branch(
        &mut self,
        item: &Item,
        cases: &[Case],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Node {
        let own = self.place_unnamed(item, scope, "branch");
        let Some((decider, answers)) = scope.answers.get(&item.name).cloned() else {
            let hint = spelling::hint(item.name.as_str(), scope.answers.keys().map(Name::as_str));
            let message = format!(
                "`{}` is no `ask` or `review` with `answers` that surely ran before this{hint}",
                item.name
            );
            self.refuse(&item.key, "not-dominated", message);
            return self.nothing(own);
        };
        let (mut left, mut arms, before) = ((*answers).clone(), Vec::new(), scope.clone());
        for case in cases {
            for label in case.labels.iter().filter(|label| !left.remove(*label)) {
                let message = match answers.contains(label) {
                    true => format!("`{label}` has another case too; keep one"),
                    false => format!(
                        "`{label}` is none of the answers{}",
                        spelling::hint(label.as_str(), answers.iter().map(Name::as_str))
                    ),
                };
                self.refuse(&case.at, "guard-labels", message);
            }
            let each = before.each.clone().map(|each| InEach {
                collects: false,
                ..each
            });
            let mut inner = Scope {
                prefix: format!("{}{}.", before.prefix, case.labels[0]),
                each,
                ..before.clone()
            };
            let steps = name(format!("{own}.{}", case.labels[0]));
            let node = self.list(steps, &Vec::from_iter(&case.items), &mut inner, ends_run);
            arms.push(Arm {
                when: signals(&decider, ANSWER, build::labels(&case.labels)),
                node,
            });
            scope.outputs.extend(inner.outputs);
        }
        if !left.is_empty() {
            let labels: Vec<_> = left.iter().map(|label| format!("`{label}`")).collect();
            let message = format!(
                "no case is taken when `{}` answers {}; add one, with `[]` to do nothing",
                item.name,
                labels.join(" or ")
            );
            self.refuse(&item.at.to("cases"), "not-exhaustive", message);
        }
        // A choice is judged alone, so it must have an arm for the decider's error, which cannot get here.
        match arms.pop() {
            Some(last) if !arms.is_empty() => build::choice(own, arms, Some(last.node)),
            last => last.map_or_else(|| self.nothing(own), |only| only.node),
        }
    }
}

/// The outputs that an `each` around these steps collects, which are those of every item.
pub fn collected(items: &[Item]) -> impl Iterator<Item = (&Name, &Type)> {
    let (mut pending, mut found) = (Vec::from_iter(items), BTreeMap::new());
    while let Some(item) = pending.pop() {
        found.extend(item.work().into_iter().flat_map(|work| &work.output));
        if !matches!(item.kind, Kind::Branch(_) | Kind::Each(_)) {
            pending.extend(item.children());
        }
    }
    found.into_iter()
}
