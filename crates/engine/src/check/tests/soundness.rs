//! Checks that no admitted graph has an internal error, reads an absent value or exceeds its
//! bounds.
//!
//! Few completely random graphs are admitted, so each graph is grown instead. A random node is
//! inserted at a random position, and stays if the checker admits the result. Then a reader of each
//! optional value is added wherever the checker allows one.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::test_support::graphs::*;
use crate::test_support::random_run::{random_value, run_randomly};

const INSERTIONS_PER_GRAPH: usize = 6;
const RUNS_PER_GRAPH: usize = 20;

struct GraphGenerator {
    random: Rng,
    /// The names of the nodes so far, with the labels that a guard can test it for.
    controls: Vec<(String, &'static str)>,
    count: usize,
}

impl GraphGenerator {
    fn some_of(&mut self, words: &str) -> String {
        let words: Vec<_> = words.split(' ').collect();
        let count = self.random.usize(1..=words.len());
        self.random.choose_multiple(words, count).join(" ")
    }

    /// Returns a random path to read or write, and its type.
    fn random_path(&mut self) -> (&'static str, Value) {
        let paths = [
            ("note", text()),
            ("note", text()),
            ("plan.title", text()),
            ("plan", record([("title?", text())])),
            ("results", list(text())),
            ("results", text()),
            ("item.id", text()),
        ];
        self.random.choice(paths).unwrap()
    }

    /// Picks a control to test. Recent nodes are preferred, because a guard may test only nodes
    /// that always run before it.
    fn control(&mut self) -> (String, &'static str) {
        let back = self
            .random
            .usize(..self.controls.len())
            .min(self.random.usize(..6));
        self.controls[self.controls.len() - 1 - back].clone()
    }

    fn guard(&mut self) -> Value {
        let (node, all_labels) = self.control();
        let labels = if self.random.bool() && all_labels == ERRORS {
            ERRORS.into()
        } else {
            self.some_of(all_labels)
        };
        match self.random.u8(..12) {
            0 => all([self.guard(), self.guard()]),
            1 => any([self.guard(), self.guard()]),
            2 => not(self.guard()),
            3 => k_of_n(
                self.random.u64(1..3),
                &format!("{node} {}", self.control().0),
                &labels,
            ),
            4 => k_of_map(self.random.u64(1..3), &node, &labels),
            _ => is(&node, &labels),
        }
    }

    fn name(&mut self) -> String {
        self.count += 1;
        format!("n{}", self.count)
    }

    /// Records that guards may test `node` for these labels, and returns the node.
    fn make_testable(&mut self, node: Value, labels: &'static str) -> Value {
        self.controls
            .push((node["name"].as_str().unwrap().into(), labels));
        node
    }

    /// Makes the group promote random paths, mostly those that are written inside it.
    fn promoting(&mut self, group: Value) -> Value {
        let text = group.to_string();
        let paths = ["note", "plan", "results"].into_iter().filter(|path| {
            let is_written = text.contains(&format!(r#""target":["{path}""#));
            self.random.u8(..8) < if is_written { 7 } else { 1 }
        });
        group.promoting(&paths.collect::<Vec<_>>().join(" "))
    }

    fn body(&mut self, depth: u8) -> Value {
        let name = self.name();
        let child = self.node(depth);
        self.promoting(seq(&name, [child]))
    }

    fn review(&mut self) -> Value {
        let name = self.name();
        let (path, r#type) = self.random_path();
        let review = verifier(&name)
            .with("output", record([("value", r#type)]))
            .copying(&name, path);
        let review = self.make_testable(review, ERRORS);
        self.make_testable(review, "accepted rejected")
    }

    fn node(&mut self, depth: u8) -> Value {
        let variant = self.random.u8(..if depth == 0 { 9 } else { 18 });
        self.node_of_variant(variant, depth)
    }

    fn node_of_variant(&mut self, variant: u8, depth: u8) -> Value {
        let name = self.name();
        let (path, r#type) = self.random_path();
        let inner = depth.saturating_sub(1);
        let group = match variant {
            0..3 => return self.make_testable(writer(&name, path, r#type), ERRORS),
            3 => {
                let maybe = step(&name).with("output", record([("value?", r#type)]));
                return self.make_testable(maybe.copying(&name, path), ERRORS);
            }
            4 => {
                let source = self.control().0;
                return self.make_testable(step(&name).copying(&source, path), ERRORS);
            }
            5 | 6 => return step(&name).reading(path, r#type).with("attempts", json!(2)),
            7 => return self.review(),
            9 => fail_if(&name, self.guard()),
            8 if depth > 0 => {
                let each = self.name();
                let item = self.name();
                let work = self.name();
                let check = self.name();
                let body = seq(&item, [writer(&work, "results", text()), self.node(inner)]);
                let body = self.promoting(body);
                let labels = if self.random.bool() {
                    ERRORS.into()
                } else {
                    self.some_of(ERRORS)
                };
                let failed = k_of_map(self.random.u64(1..3), &work, &labels);
                let when = if self.random.bool() {
                    any([is(&each, "overflow"), failed])
                } else {
                    failed
                };
                seq(
                    &name,
                    [self.promoting(map(&each, 2, body)), fail_if(&check, when)],
                )
            }
            8 => {
                return if self.random.u8(..4) == 0 {
                    succeed(&name)
                } else {
                    fail(&name)
                };
            }
            10 | 17 => {
                let work = self.name();
                let check = self.name();
                let field = if self.random.u8(..4) == 0 {
                    "value?"
                } else {
                    "value"
                };
                let child = step(&work)
                    .with("output", record([(field, r#type)]))
                    .copying(&work, path);
                let child = self.make_testable(child, ERRORS);
                let when = if self.random.bool() {
                    is(&work, ERRORS)
                } else {
                    self.guard()
                };
                // This can take `plan.title` away again.
                let later = self
                    .random
                    .bool()
                    .then(|| writer(&self.name(), "plan", record([("title?", text())])));
                seq(
                    &name,
                    [child, fail_if(&check, when)].into_iter().chain(later),
                )
            }
            11 => if_else(&name, self.guard(), self.body(inner), self.body(inner)),
            12 => choice(
                &name,
                [
                    (self.guard(), self.body(inner)),
                    (self.guard(), self.body(inner)),
                ],
            ),
            13 | 16 => {
                let review = self.review();
                let other = self.body(inner);
                let accepts = is(review["name"].as_str().unwrap(), "accepted");
                let branches = [review, other]
                    .into_iter()
                    .chain(self.random.bool().then(|| self.body(inner)));
                let (join, labels) = match self.random.u8(..5) {
                    0 | 4 => {
                        let when = if self.random.bool() {
                            accepts
                        } else {
                            any([accepts, self.guard()])
                        };
                        (kind("first").with("when", when), "satisfied no_satisfier")
                    }
                    1 => (
                        kind("quorum").with("count", json!(2)),
                        "reached quorum_unreachable",
                    ),
                    2 => (kind("any"), "reached quorum_unreachable"),
                    _ => (kind("all"), "reached quorum_unreachable"),
                };
                self.make_testable(par(&name, join, branches), labels)
            }
            14 => {
                let rounds = loop_node(&name, self.body(inner));
                let until = if self.random.bool() {
                    self.guard()
                } else {
                    Value::Null
                };
                self.make_testable(rounds.with("until", until), "converged exhausted")
            }
            _ => {
                let each = map(&name, 2, self.body(inner));
                self.make_testable(each, "ok overflow")
            }
        };
        self.promoting(group)
    }

    /// Tries to insert one node. All tries use the same kind of node, because the kinds that are
    /// seldom valid would otherwise be rare.
    fn grow(&mut self, root: &mut Value) {
        let known = self.controls.len();
        let variant = self.random.u8(4..18);
        for _ in 0..8 {
            let list = self.random.choice(lists(root)).unwrap();
            if try_insert(
                root,
                &list,
                self.random.usize(..=last_index(root, &list)),
                self.node_of_variant(variant, 2),
            ) {
                return;
            }
            self.controls.truncate(known);
        }
    }

    /// Adds readers at the end of every seq, and returns how many were admitted.
    fn add_readers(&mut self, root: &mut Value) -> usize {
        let mut admitted = 0;

        for pointer in &lists(root) {
            for (path, r#type) in [
                ("note", text()),
                ("plan.title", text()),
                ("results", list(text())),
            ] {
                let reader = step(&self.name()).reading(path, r#type);
                admitted +=
                    usize::from(try_insert(root, pointer, last_index(root, pointer), reader));
            }
        }
        admitted
    }
}

/// Returns the last index at which a node may go. The root's list ends with its `succeed`.
fn last_index(root: &Value, list: &str) -> usize {
    root.pointer(list).unwrap().as_array().unwrap().len() - usize::from(list == "/children")
}

fn try_insert(root: &mut Value, list: &str, at: usize, node: Value) -> bool {
    let mut grown = root.clone();
    grown
        .pointer_mut(list)
        .unwrap()
        .as_array_mut()
        .unwrap()
        .insert(at, node);
    let is_valid = Submission::with_root(grown.clone()).admit().is_ok();
    if is_valid {
        *root = grown;
    }
    is_valid
}

fn lists(root: &Value) -> Vec<String> {
    let mut lists = Vec::new();
    find_lists(root, String::new(), &mut lists);
    lists
}

/// Collects the JSON Pointers of every `seq`'s children.
fn find_lists(value: &Value, at: String, found: &mut Vec<String>) {
    for (index, element) in value.as_array().into_iter().flatten().enumerate() {
        find_lists(element, format!("{at}/{index}"), found);
    }
    found.extend(value.get("children").map(|_| format!("{at}/children")));
    for key in ["children", "branches", "node", "otherwise", "body"] {
        if let Some(inner) = value.get(key) {
            find_lists(inner, format!("{at}/{key}"), found);
        }
    }
}

#[test]
fn an_admitted_graph_runs_to_a_result_within_its_bounds() {
    let seeds = std::env::var("ZEROSHOT_TEST_SEEDS").map_or(50, |seeds| seeds.parse().unwrap());
    let mut reads = 0;
    let mut all_graphs = String::new();
    for seed in 0..seeds {
        let controls = vec![("first".into(), ERRORS)];
        let mut generator = GraphGenerator {
            random: Rng::with_seed(seed),
            controls,
            count: 0,
        };
        let mut root = seq("root", [writer("first", "note", text()), succeed("done")]);
        for _ in 0..INSERTIONS_PER_GRAPH {
            generator.grow(&mut root);
        }
        reads += generator.add_readers(&mut root);
        let mut run = Submission::with_root(root.clone());
        let input = run.admit().unwrap().graph().initial_input.clone();
        for _ in 0..RUNS_PER_GRAPH {
            run.input = random_value(&input, &mut generator.random);
            // An input that overflows a map can make a read uncertain.
            if let Ok(admitted) = run.admit() {
                run_randomly(&Arc::new(admitted), &mut generator.random, &|| {
                    format!("seed {seed}: {root}")
                });
            }
        }
        all_graphs = all_graphs + &root.to_string();
    }

    assert!(reads >= seeds as usize, "only {reads} reads were admitted");
    for kind in [
        "par", "loop", "map", "choice", "first", "quorum", "k_of_map", "k_of_n",
    ] {
        assert!(
            all_graphs.contains(&format!(r#""kind":"{kind}""#)),
            "no graph has a `{kind}`"
        );
    }
}
