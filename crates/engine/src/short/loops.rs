//! Loops.
//!
//! A graph has no `break`, and a loop's `until` may test only what runs in every round. So a plain
//! loop runs all its checks, and ends by `until`. A staged one skips the rest of a round after a
//! rejection. To end, it must hold all that follows it in the file, up to the run's end.

use zeroshot_protocol::graph::{self, Arm, Guard, Node, Type};
use zeroshot_protocol::text::Name;

use super::build::{self, any, ended, name};
use super::items::{Item, Kind, Loop, Role};
use super::route::{MISPLACED, Piece, Rejection, are_against};
use super::scope::{Scope, feedback_of};
use super::{Compiler, SYNTAX};

impl Loop {
    pub fn has_stages(&self) -> bool {
        self.items
            .iter()
            .filter(|item| !item.checks().is_empty())
            .count()
            > 1
            || self.needs_stages()
    }

    /// `until` cannot test a map's items, and neither a delivery nor the reviews after a
    /// recheck must run after a rejection.
    fn needs_stages(&self) -> bool {
        let mut stages = self.items.iter().filter(|item| !item.checks().is_empty());
        stages.any(|stage| {
            matches!(stage.kind, Kind::Each(_) | Kind::Deliver(_)) || stage.has_role(Role::Recheck)
        })
    }

    pub fn round(&self) -> &[Item] {
        let last_check = self
            .items
            .iter()
            .rposition(|item| !item.checks().is_empty());
        last_check.map_or(&self.items, |last| &self.items[..=last])
    }

    /// What follows its last check runs only once that has accepted, and so just once.
    pub fn after(&self) -> &[Item] {
        &self.items[self.round().len()..]
    }

    fn node(&self, own: Name, body: Node, until: Option<Guard>) -> Node {
        Node::Loop(graph::Loop {
            name: own,
            state: Type::Null {},
            body: Box::new(body),
            max_iterations: self.rounds,
            max_iterations_input: self.from.clone(),
            until,
            promoted_state_paths: Vec::new(),
        })
    }
}

impl Compiler {
    /// A loop, and the `rest` of its list.
    pub(super) fn repeat(
        &mut self,
        item: &Item,
        repeat: &Loop,
        rest: &[&Item],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Vec<Piece> {
        if let Some(path) = repeat
            .from
            .as_ref()
            .filter(|path| !self.has_integer_input(path))
        {
            let message = format!("`{path}` is no integer of the input; declare it in `input`");
            self.refuse(&item.at.to("roundsFrom"), "loop-input", message);
        }
        let rest: Vec<_> = repeat.after().iter().chain(rest.iter().copied()).collect();
        if !(repeat.needs_stages() || ends_run && repeat.has_stages()) {
            let mut pieces = self.plain_loop(item, repeat, scope);
            pieces.extend(self.pieces(&rest, scope, ends_run));
            return pieces;
        }
        if !ends_run {
            let message = "a loop with an `each`, a `recheck` or a delivery among its checks cannot stand here; move it to the top level";
            self.refuse(&item.key, MISPLACED, message);
        }
        self.staged_loop(item, repeat, &rest, scope)
    }

    fn plain_loop(&mut self, item: &Item, repeat: &Loop, scope: &mut Scope) -> Vec<Piece> {
        let (own, mut inner) = (
            self.place(item, scope),
            self.enter(item, repeat.round(), scope),
        );
        let (mut pieces, mut rejections) = (Vec::new(), Vec::new());
        for step in repeat.round() {
            let checks = step.checks();
            let rejection = if checks.is_empty() {
                Rejection::Fails
            } else {
                Rejection::IsLeft
            };
            pieces.extend(self.item(step, &mut inner, rejection));
            rejections.extend(are_against(step, &inner));
        }
        (scope.outputs, scope.answers) = (inner.outputs, inner.answers);
        let (body, rejected) = (
            self.join(name(format!("{own}.round")), pieces),
            any(rejections),
        );
        let until = rejected.clone().map(|rejected| Guard::Not {
            guard: Box::new(rejected),
        });
        let mut pieces = vec![Piece::Node(repeat.node(own.clone(), body, until))];
        pieces.extend(rejected.map(|when| Piece::Exits {
            name: name(format!("{own}.check")),
            arms: vec![exhausted(item, &own, when)],
            skips: false,
        }));
        pieces
    }

    /// With the `rest` of the run inside it.
    fn staged_loop(
        &mut self,
        item: &Item,
        repeat: &Loop,
        rest: &[&Item],
        scope: &mut Scope,
    ) -> Vec<Piece> {
        let (own, round) = (self.place(item, scope), repeat.round());
        let (mut inner, mut pieces, mut has_ended) =
            (self.enter(item, round, scope), Vec::new(), false);
        for (index, step) in round.iter().enumerate() {
            let rejection = if step.checks().is_empty() {
                Rejection::Fails
            } else {
                Rejection::SkipsTheRound
            };
            match step.kind {
                Kind::Deliver(ref deliver)
                    if index + 1 == round.len() && rest.is_empty() && self.result.is_empty() =>
                {
                    pieces.push(Piece::Node(
                        self.final_delivery(step, deliver, &inner, rejection),
                    ));
                    has_ended = true;
                }
                _ => pieces.extend(self.item(step, &mut inner, rejection)),
            }
        }
        (scope.outputs, scope.answers) = (inner.outputs, inner.answers);
        if !has_ended {
            pieces.extend(self.pieces(rest, scope, true));
        }
        let body = self.join(name(format!("{own}.round")), pieces);
        let ran_out = exhausted(
            item,
            &own,
            ended(&own, "terminated", &["converged", "exhausted"]),
        );
        let check = build::choice(name(format!("{own}.check")), vec![ran_out], None);
        vec![
            Piece::Node(repeat.node(own, body, None)),
            Piece::Node(check),
        ]
    }

    fn has_integer_input(&self, path: &[Name]) -> bool {
        let found = path
            .iter()
            .try_fold(&self.input, |outer, name| match outer {
                Type::Record { fields } => Some(&fields.get(name)?.r#type),
                _ => None,
            });
        found == Some(&Type::Integer {})
    }

    /// The scope of a loop's round, in which its checks' messages can be heard.
    fn enter(&mut self, item: &Item, round: &[Item], scope: &Scope) -> Scope {
        let mut inner = Scope {
            repeat: Some(item.name.clone()),
            is_in_loop: true,
            ..scope.clone()
        };
        inner.has_recheck = round.iter().any(|step| step.has_role(Role::Recheck));
        for step in round {
            let text = Type::String {};
            let r#type = if matches!(step.kind, Kind::Each(_)) {
                Type::Array {
                    items: Box::new(text),
                }
            } else {
                text
            };
            for check in step.checks() {
                let field = feedback_of(&check.name);
                if self.inputs.contains(&field)
                    || self.handed_on.contains(&field)
                    || !inner.feedback.insert(field.clone())
                {
                    self.refuse(
                        &check.key,
                        "duplicate-name",
                        format!("`{field}`, where its messages go, is taken; rename one"),
                    );
                }
                self.declare(&field, &r#type, &check.key);
                self.state.feedback.insert(field);
            }
        }
        let is_repair = |step: &Item| step.has_role(Role::Step);
        if inner.feedback != scope.feedback && !round.iter().flat_map(Item::walk).any(is_repair) {
            let message = "nothing would mend what its checks reject; add a `step` before them";
            self.refuse(&item.key, SYNTAX, message);
        }
        inner
    }
}

fn exhausted(item: &Item, own: &Name, when: Guard) -> Arm {
    Arm {
        when,
        node: build::fail(
            name(format!("{own}.exhausted")),
            name(format!("{}_exhausted", item.name)),
        ),
    }
}
