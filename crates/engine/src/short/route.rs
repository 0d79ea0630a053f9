//! Turns a list of steps into nodes, with a route for every error and rejection.

use zeroshot_protocol::approval::{ACCEPTED, VERDICT};
use zeroshot_protocol::graph::{Arm, Control, ControlSource, Delivery, Guard, Node, Type};
use zeroshot_protocol::text::Name;

use super::build::{self, NO_ITEMS, has_error, name, signals};
use super::items::{Deliver, Item, Kind};
use super::scope::Scope;
use super::syntax::Mode;

use super::{Compiler, order};

pub const MISPLACED: &str = "misplaced";

#[expect(
    clippy::large_enum_variant,
    reason = "half of them are nodes, and none lasts"
)]
pub enum Piece {
    Node(Node),
    /// Arms that end the run, and one, if `skips`, that leaves out the rest of the list.
    Exits {
        name: Name,
        arms: Vec<Arm>,
        skips: bool,
    },
}

/// What a rejection does.
#[derive(Clone, Copy, PartialEq)]
pub enum Rejection {
    Fails,
    SkipsTheRound,
    /// The loop's `until` deals with it.
    IsLeft,
}

/// One item as a node, with the ways in which it can go wrong.
pub struct Stage {
    pub node: Node,
    pub failures: Vec<(Guard, &'static str)>,
    pub rejected: Option<Guard>,
}

impl Compiler {
    /// With `ends_run`, every route through it ends in `succeed` or `fail`.
    pub(super) fn list(
        &mut self,
        own: Name,
        items: &[&Item],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Node {
        let pieces = self.pieces(items, scope, ends_run);
        self.join(own, pieces)
    }

    pub(super) fn pieces(
        &mut self,
        items: &[&Item],
        scope: &mut Scope,
        ends_run: bool,
    ) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (index, &item) in items.iter().enumerate() {
            let rest = &items[index + 1..];
            let is_last = ends_run && rest.is_empty();
            match &item.kind {
                Kind::Loop(repeat) if repeat.has_stages() || !repeat.after().is_empty() => {
                    pieces.extend(self.repeat(item, repeat, rest, scope, ends_run));
                    return pieces;
                }
                Kind::Branch(cases) if is_last => {
                    pieces.push(Piece::Node(self.branch(item, cases, scope, true)));
                    return pieces;
                }
                Kind::Deliver(deliver)
                    if is_last && (self.result.is_empty() || deliver.mode == Mode::Comment) =>
                {
                    pieces.push(Piece::Node(self.final_delivery(
                        item,
                        deliver,
                        scope,
                        Rejection::Fails,
                    )));
                    return pieces;
                }
                _ => pieces.extend(self.item(item, scope, Rejection::Fails)),
            }
        }
        if ends_run && !items.last().is_some_and(|last| order::ends_run(last)) {
            pieces.push(Piece::Node(
                self.success(name(format!("{}run.done", scope.prefix)), None),
            ));
        }
        pieces
    }

    /// What follows a choice stands in its `otherwise`: one node, or if an arm goes on, all of them.
    pub(super) fn join(&mut self, own: Name, pieces: Vec<Piece>) -> Node {
        // Last first.
        let mut nodes: Vec<Node> = Vec::new();
        for piece in pieces.into_iter().rev() {
            let node = match piece {
                Piece::Node(node) => node,
                Piece::Exits {
                    name: check,
                    arms,
                    skips,
                } => {
                    let rest = if skips {
                        std::mem::take(&mut nodes)
                    } else {
                        Vec::from_iter(nodes.pop())
                    };
                    let otherwise = self.in_order(name(format!("{check}.passed")), rest);
                    build::choice(check, arms, Some(otherwise))
                }
            };
            nodes.push(node);
        }
        self.in_order(own, nodes)
    }

    fn in_order(&mut self, own: Name, mut last_first: Vec<Node>) -> Node {
        last_first.reverse();
        match last_first.len() {
            0 => self.nothing(own),
            1 => last_first.remove(0),
            _ => build::seq(own, last_first),
        }
    }

    pub(super) fn nothing(&mut self, own: Name) -> Node {
        self.declare(
            &name(NO_ITEMS),
            &Type::Array {
                items: Box::new(Type::Null {}),
            },
            &Default::default(),
        );
        let body = build::fail(name(format!("{own}.never")), name("unreachable"));
        build::map(own, &name(NO_ITEMS), 1.into(), body, Vec::new())
    }

    pub(super) fn item(
        &mut self,
        item: &Item,
        scope: &mut Scope,
        rejection: Rejection,
    ) -> Vec<Piece> {
        let node = match &item.kind {
            Kind::Loop(repeat) => return self.repeat(item, repeat, &[], scope, false),
            Kind::Sequence(items) => {
                let own = self.place(item, scope);
                self.list(own, &Vec::from_iter(items), scope, false)
            }
            Kind::Branch(cases) => self.branch(item, cases, scope, false),
            Kind::Fail => build::fail(self.place_unnamed(item, scope, "end"), item.name.clone()),
            Kind::Succeed => {
                let own = self.place_unnamed(item, scope, "end");
                self.success(own, None)
            }
            _ => {
                let (own, stage) = (self.place(item, scope), self.stage(item, scope, rejection));
                return self.guarded(item, own, stage, rejection);
            }
        };
        vec![Piece::Node(node)]
    }

    fn guarded(
        &mut self,
        item: &Item,
        own: Name,
        stage: Stage,
        rejection: Rejection,
    ) -> Vec<Piece> {
        let subject = match &item.kind {
            Kind::Deliver(Deliver {
                mode: Mode::Comment,
                ..
            }) => "comment",
            Kind::Deliver(_) => "delivery",
            _ => item.name.as_str(),
        };
        let failing = |(when, how): (Guard, &str)| Arm {
            when,
            node: build::fail(
                name(format!("{own}.{how}")),
                name(format!("{subject}_{how}")),
            ),
        };
        let mut arms: Vec<_> = stage.failures.into_iter().map(failing).collect();
        let skips = rejection == Rejection::SkipsTheRound && stage.rejected.is_some();
        match stage.rejected {
            Some(when) if skips => arms.push(Arm {
                when,
                node: self.nothing(name(format!("{own}.repair"))),
            }),
            Some(when) if rejection == Rejection::Fails => arms.push(failing((when, "rejected"))),
            _ => {}
        }
        vec![
            Piece::Node(stage.node),
            Piece::Exits {
                name: name(format!("{own}.check")),
                arms,
                skips,
            },
        ]
    }

    pub(super) fn stage(&mut self, item: &Item, scope: &mut Scope, rejection: Rejection) -> Stage {
        let own = self.place(item, scope);
        let is_heard = rejection != Rejection::Fails && item.is_check();
        if let (Some(repeat), true, Rejection::Fails) = (&scope.repeat, item.is_check(), rejection)
        {
            let message = format!(
                "from here, a rejection cannot go back to `{repeat}`; put the check in that loop's own steps, in a \
                 `parallel` there, or in a loop of its own"
            );
            self.refuse(&item.key, MISPLACED, message);
        }
        let node = match &item.kind {
            Kind::Work(work) => self.work(item, work, scope, is_heard),
            Kind::Deliver(deliver) => {
                Node::Verifier(self.delivery(item, deliver, scope, [is_heard, false]))
            }
            Kind::Parallel(..) => return self.parallel(own, item, scope, rejection),
            Kind::Each(each) => return self.each(item, each, scope, rejection),
            _ => self.nothing(own),
        };
        let own = node.name();
        Stage {
            failures: vec![(has_error(own), "failed")],
            rejected: rejects(item, own),
            node,
        }
    }

    /// A delivery, and the end of the run with its receipt.
    pub(super) fn final_delivery(
        &mut self,
        item: &Item,
        deliver: &Deliver,
        scope: &Scope,
        rejection: Rejection,
    ) -> Node {
        let own = self.place(item, scope);
        let node = self.delivery(
            item,
            deliver,
            scope,
            [rejection != Rejection::Fails && item.is_check(), true],
        );
        let done = self.success(
            name(format!("{}run.done", scope.prefix)),
            Some(&node.output),
        );
        let stage = Stage {
            node: Node::Verifier(node),
            failures: vec![(has_error(&own), "failed")],
            rejected: rejects(item, &own),
        };
        let mut pieces = self.guarded(item, own, stage, rejection);
        pieces.push(Piece::Node(done));
        self.join(name("deliver.all"), pieces)
    }

    /// A name in the graph for an item whose own may be repeated, since it names an answer or a reason.
    pub(super) fn place_unnamed(&mut self, item: &Item, scope: &Scope, kind: &str) -> Name {
        let own = name(format!(
            "{}.{kind}{}",
            scope.qualified(&item.name),
            self.places.len()
        ));
        self.places.insert(own.clone(), item.key.clone());
        own
    }

    /// The item's name in the graph. Messages about that node, and those named after it, point here.
    pub(super) fn place(&mut self, item: &Item, scope: &Scope) -> Name {
        let own = if matches!(item.kind, Kind::Deliver(_)) {
            item.name.clone()
        } else {
            scope.qualified(&item.name)
        };
        if self
            .places
            .insert(own.clone(), item.key.clone())
            .is_some_and(|other| other != item.key)
        {
            let message = match item.kind {
                Kind::Deliver(_) => {
                    "`deliver` appears twice; put one after the cases that share it".into()
                }
                _ => format!("an earlier step is named `{}` too; rename one", item.name),
            };
            self.refuse(&item.key, "duplicate-name", message);
        }
        own
    }
}

/// When the checks of a step, or of a `parallel`, reject the work.
pub fn are_against(item: &Item, scope: &Scope) -> Option<Guard> {
    let checks = item.checks();
    let Kind::Parallel(_, Some(quorum)) = item.kind else {
        return build::any(
            checks
                .iter()
                .filter_map(|check| rejects(check, &scope.qualified(&check.name)))
                .collect(),
        );
    };
    let verdict = |check: &&Item| Control {
        name: scope.qualified(&check.name),
        source: ControlSource::Signal,
        field: Some(name(VERDICT)),
    };
    let values = checks
        .iter()
        .map(verdict)
        .collect::<Vec<_>>()
        .try_into()
        .ok()?;
    let enough = Guard::KOfN {
        count: quorum,
        values,
        labels: build::labels([ACCEPTED]),
    };
    Some(Guard::Not {
        guard: Box::new(enough),
    })
}

fn rejects(item: &Item, own: &Name) -> Option<Guard> {
    item.is_check().then(|| match item.kind {
        Kind::Deliver(_) => signals(
            own,
            "delivery",
            build::labels(["ci_failed", "conflict", Delivery::REPAIR]),
        ),
        _ => signals(own, VERDICT, build::labels(["rejected"])),
    })
}
