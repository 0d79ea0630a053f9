//! Tests that every route to a delivery is checked against `requireApproval`.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::test_support::graphs::*;
use crate::test_support::random_run::run_randomly;

/// Returns a choice that continues with `then` if the guard is true, and otherwise fails.
fn only_if(name: &str, when: Value, then: Value) -> Value {
    if_else(name, when, then, fail(&format!("{name}_failed")))
}

fn delivering_if(when: Value) -> Value {
    only_if("gate", when, push("deliver"))
}

fn accepts(node: &str) -> Value {
    is(node, "accepted")
}

fn reviews(join: Value) -> Value {
    par("reviews", join, ["a", "b", "c"].map(verifier))
}

fn rounds(body: impl IntoIterator<Item = Value>) -> Value {
    loop_node("rounds", seq("round", body))
}

#[test]
fn a_route_without_approval_is_named() {
    let both = || all([accepts("a"), accepts("b")]);
    for (nodes, route, reason) in [
        (
            vec![step("work"), verifier("a"), push("deliver")],
            "`work` → `a` → `deliver`",
            "`a` does not say `accepted`",
        ),
        (
            vec![verifier("a"), delivering_if(not(is("a", "rejected")))],
            "`a` → `deliver`",
            "`a` has an error",
        ),
        (
            vec![verifier("a"), step("format"), delivering_if(accepts("a"))],
            "`a` → `format` → `deliver`",
            "`format` can change the files once `a` has started",
        ),
        (
            vec![
                par("both", kind("all"), [step("work"), verifier("a")]),
                delivering_if(accepts("a")),
            ],
            "`work` → `a` → `deliver`",
            "`work` can change",
        ),
        (
            vec![
                verifier("b"),
                if_else(
                    "small",
                    accepts("b"),
                    step("skip"),
                    seq(
                        "big",
                        [verifier("a"), only_if("ok", accepts("a"), verifier("c"))],
                    ),
                ),
                push("deliver"),
            ],
            "`b` → `skip` → `deliver`",
            "`a` does not run",
        ),
        (
            vec![
                verifier("a"),
                only_if(
                    "gate",
                    accepts("a"),
                    rounds([push("deliver"), step("repair")]),
                ),
            ],
            "`a` → `deliver`",
            "`repair` can change",
        ),
        (
            vec![
                rounds([step("work"), verifier("a"), verifier("b")]).with("until", both()),
                push("deliver"),
            ],
            "`work` → `a` → `b` → `deliver`",
            "`a` does not say",
        ),
    ] {
        let message = submission(nodes)
            .requiring(json!("a"))
            .assert_refused("approval-missing");
        assert!(
            message.contains(&format!("the route {route} lacks")) && message.contains(reason),
            "{message}"
        );
    }
}

#[test]
fn the_usual_ways_to_gate_a_delivery_are_admitted() {
    let converging = || rounds([step("work"), verifier("a")]).with("until", accepts("a"));
    for nodes in [
        vec![converging(), delivering_if(is("rounds", "converged"))],
        vec![
            converging(),
            delivering_if(accepts("a")),
            step("afterwards"),
        ],
        vec![
            step("work"),
            rounds([
                verifier("a"),
                if_else("next", accepts("a"), push("deliver"), step("repair")),
            ]),
        ],
        vec![verifier("a"), verifier("b"), delivering_if(accepts("a"))],
    ] {
        submission(nodes).requiring(json!(["a"])).assert_admitted();
    }
}

#[test]
fn a_quorum_must_be_met_on_every_route() {
    let voting = |count| {
        submission([
            reviews(kind("all")),
            delivering_if(k_of_n(count, "a b c", "accepted")),
        ])
    };
    let two = json!({"verifiers": ["a", "b", "c"], "quorum": 2});
    voting(2).requiring(two.clone()).assert_admitted();
    voting(1)
        .requiring(two.clone())
        .assert_refused("approval-missing");
    voting(2)
        .requiring(json!(["a", "b"]))
        .assert_refused("approval-missing");
    voting(3)
        .requiring(json!(["a", {"verifiers": ["b", "c"], "quorum": 1}]))
        .assert_admitted();
    // A join counts the branches that end, whatever their verdicts are.
    let joined = submission([
        reviews(kind("quorum").with("count", json!(2))),
        push("deliver"),
    ]);
    joined.requiring(two).assert_refused("approval-missing");
}

#[test]
fn only_independent_verifiers_can_be_named() {
    let passes = verifier("a").with("signals", json!({"verdict": ["pass", "no"]}));
    let graph = || {
        let nodes = [
            step("work"),
            map("each", 2, verifier("part")),
            verifier("own"),
            passes.clone(),
        ];
        let graph = submission(nodes.into_iter().chain([delivering_if(is("a", "pass"))]));
        graph.edit(|run| run.plan["nodes"]["own"]["workspace"] = json!("shared"))
    };
    graph()
        .requiring(json!({"verifiers": ["a"], "label": "pass"}))
        .assert_admitted();
    for (approval, cause) in [
        (json!("a"), "has the label `accepted`"),
        (json!("work"), "is not a verifier"),
        (json!("wrok"), "no node is called"),
        (json!("deliver"), "built-in worker"),
        (json!("own"), "not independent"),
        (json!("part"), "in a map"),
        (
            json!({"verifiers": ["a", "a"], "label": "pass", "quorum": 2}),
            "named twice",
        ),
        (
            json!({"verifiers": ["a"], "label": "pass", "quorum": 2}),
            "has only 1 verifiers",
        ),
    ] {
        let message = graph()
            .requiring(approval)
            .assert_refused("approval-invalid");
        assert!(message.contains(cause), "{message}");
    }
}

/// Generates random graphs with verifiers, writers and one delivery.
struct GraphGenerator {
    random: Rng,
    verifiers: Vec<String>,
    count: u32,
}

impl GraphGenerator {
    fn name(&mut self) -> String {
        self.count += 1;
        format!("n{}", self.count)
    }

    fn recent_verifier(&mut self) -> String {
        let back = self.random.usize(..self.verifiers.len().min(2));
        self.verifiers[self.verifiers.len() - 1 - back].clone()
    }

    fn guard(&mut self) -> Value {
        let one = self.recent_verifier();
        let other = self.recent_verifier();
        match self.random.u8(..8) {
            0 => not(is(&one, "rejected")),
            1 => any([accepts(&one), accepts(&other)]),
            2 => all([accepts(&one), accepts(&other)]),
            _ => accepts(&one),
        }
    }

    fn list(&mut self, depth: u8) -> Value {
        let name = self.name();
        let count = self.random.u8(1..4);
        seq(&name, Vec::from_iter((0..count).map(|_| self.node(depth))))
    }

    fn review(&mut self) -> Value {
        let name = self.name();
        self.verifiers.push(name.clone());
        verifier(&name)
    }

    fn node(&mut self, depth: u8) -> Value {
        let name = self.name();
        let other = self.name();
        let inner = depth.saturating_sub(1);
        match self.random.u8(..if depth == 0 { 5 } else { 13 }) {
            0 => step(&name),
            1 | 2 => self.review(),
            3 | 4 => seq(
                &name,
                [
                    self.review(),
                    only_if(&other, self.guard(), verifier(&self.name())),
                ],
            ),
            5 | 6 => seq(
                &name,
                [
                    self.review(),
                    if_else(&other, self.guard(), self.list(inner), self.list(inner)),
                ],
            ),
            7 => loop_node(&name, self.list(inner)),
            8 => {
                let body = seq(&self.name(), [self.list(inner), self.review()]);
                let rounds = loop_node(&name, body).with("until", self.guard());
                seq(
                    &other,
                    [
                        rounds,
                        only_if(&self.name(), is(&name, "converged"), self.list(inner)),
                    ],
                )
            }
            9 => {
                let join = self.random.choice([
                    kind("all"),
                    kind("any"),
                    kind("quorum").with("count", json!(2)),
                ]);
                let branches = par(&name, join.unwrap(), [(); 3].map(|()| self.list(0)));
                seq(
                    &other,
                    [
                        branches,
                        only_if(&self.name(), is(&name, "reached"), self.list(inner)),
                    ],
                )
            }
            10 => map(&name, 2, self.list(inner)),
            // The repair never runs in the last iteration.
            _ => {
                let review = self.review();
                let guard = self.guard();
                let next = if_else(
                    &self.name(),
                    guard.clone(),
                    verifier(&self.name()),
                    step(&self.name()),
                );
                let rounds = loop_node(&name, seq(&self.name(), [review, next]))
                    .with("until", guard.clone());
                seq(
                    &other,
                    [rounds, only_if(&self.name(), guard, verifier(&self.name()))],
                )
            }
        }
    }

    /// Returns the node, either alone or in a group with another random node.
    fn surround(&mut self, node: Value) -> Value {
        let name = self.name();
        let other = self.node(1);
        let may_run_beside = !node.to_string().contains("deliver");
        match self.random.u8(..7) {
            0 => seq(&name, [other, node]),
            1 => seq(&name, [node, other]),
            2 => loop_node(&name, seq(&self.name(), [node, other])),
            3 if may_run_beside => par(&name, kind("all"), [other, node]),
            _ => node,
        }
    }

    /// Returns a graph whose delivery is guarded by the verifier `main`, among other random nodes.
    fn graph(&mut self) -> Submission {
        let review = self.surround(verifier("main"));
        let delivery = self.surround(push("deliver"));
        let guarded = self.surround(only_if("gate", accepts("main"), delivery));
        self.verifiers.push("main".into());
        submission([self.surround(seq("all", [review, guarded]))])
    }
}

/// The oracle is the run-time check at the delivery, which compares the trees of the verdicts.
#[test]
fn no_admitted_graph_reaches_its_delivery_without_approval() {
    let seeds = std::env::var("ZEROSHOT_TEST_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut deliveries = 0;
    let mut refusals = 0;
    for seed in 0..seeds {
        let mut generator = GraphGenerator {
            random: Rng::with_seed(seed),
            verifiers: Vec::new(),
            count: 0,
        };
        let mut graph = generator
            .graph()
            .edit(|run| run.input["items"] = json!([{"id": "a"}, {"id": "b"}]));
        let GraphGenerator {
            verifiers,
            mut random,
            ..
        } = generator;
        let panels = verifiers
            .windows(3)
            .map(|three| json!({"verifiers": three, "quorum": 2}));
        let panels = panels.chain(
            verifiers
                .windows(2)
                .map(|two| json!({"verifiers": two, "quorum": 1})),
        );
        for approval in verifiers.iter().map(|one| json!(one)).chain(panels) {
            graph = graph.requiring(approval.clone());
            match graph.admit() {
                Ok(admitted) => {
                    let admitted = Arc::new(admitted);
                    let context = || format!("seed {seed}, {approval}");
                    let endings = (0..20)
                        .flat_map(|_| run_randomly(&admitted, &mut random, &context).endings);
                    deliveries += endings
                        .filter(|(node, ..)| node.as_str() == "deliver")
                        .count() as u64;
                }
                Err(errors)
                    if errors
                        .0
                        .iter()
                        .all(|error| error.code.starts_with("approval")) =>
                {
                    refusals += 1
                }
                Err(_) => break,
            }
        }
    }
    assert!(
        deliveries > seeds && refusals > seeds,
        "{deliveries} deliveries, {refusals} refusals"
    );
}
