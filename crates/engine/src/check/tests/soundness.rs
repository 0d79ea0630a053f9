//! No admitted graph meets an internal fault, reads an absent value or passes its bounds.
//!
//! Few wholly random graphs are admitted. So each one is grown: a random node is put in a random
//! place, and stays if the checker lets it. Then optional values are read wherever it allows that.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::test_graphs::*;
use crate::test_play::{any_value, play};

const GROWTH: usize = 6;
const PLAYS: usize = 20;

struct Grower {
    random: Rng,
    /// The name of each node so far, with the labels that a guard can test it for.
    controls: Vec<(String, &'static str)>,
    count: usize,
}

impl Grower {
    fn some_of(&mut self, words: &str) -> String {
        let words: Vec<_> = words.split(' ').collect();
        let count = self.random.usize(1..=words.len());
        self.random.choose_multiple(words, count).join(" ")
    }

    fn place(&mut self) -> (&'static str, Value) {
        let places = [
            ("note", text()),
            ("note", text()),
            ("plan.title", text()),
            ("plan", record([("title?", text())])),
            ("results", list(text())),
            ("results", text()),
            ("item.id", text()),
        ];
        self.random.choice(places).unwrap()
    }

    /// Recent nodes are likelier, since a guard may test only what surely ran before it.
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

    fn tested(&mut self, node: Value, labels: &'static str) -> Value {
        self.controls
            .push((node["name"].as_str().unwrap().into(), labels));
        node
    }

    /// Mostly what is written inside it.
    fn promoting(&mut self, group: Value) -> Value {
        let text = group.to_string();
        let paths = ["note", "plan", "results"].into_iter().filter(|path| {
            let is_written = text.contains(&format!(r#""target":["{path}""#));
            self.random.u8(..8) < if is_written { 7 } else { 1 }
        });
        group.promoting(&paths.collect::<Vec<_>>().join(" "))
    }

    fn body(&mut self, depth: u8) -> Value {
        let (name, child) = (self.name(), self.node(depth));
        self.promoting(seq(&name, [child]))
    }

    fn review(&mut self) -> Value {
        let (name, (path, r#type)) = (self.name(), self.place());
        let review = verifier(&name)
            .with("output", record([("value", r#type)]))
            .copying(&name, path);
        let review = self.tested(review, ERRORS);
        self.tested(review, "accepted rejected")
    }

    fn node(&mut self, depth: u8) -> Value {
        let sort = self.random.u8(..if depth == 0 { 9 } else { 18 });
        self.node_of(sort, depth)
    }

    fn node_of(&mut self, sort: u8, depth: u8) -> Value {
        let (name, (path, r#type)) = (self.name(), self.place());
        let inner = depth.saturating_sub(1);
        let group = match sort {
            0..3 => return self.tested(writer(&name, path, r#type), ERRORS),
            3 => {
                let maybe = step(&name).with("output", record([("value?", r#type)]));
                return self.tested(maybe.copying(&name, path), ERRORS);
            }
            4 => {
                let source = self.control().0;
                return self.tested(step(&name).copying(&source, path), ERRORS);
            }
            5 | 6 => return step(&name).reading(path, r#type).with("attempts", json!(2)),
            7 => return self.review(),
            9 => unless(&name, self.guard()),
            8 if depth > 0 => {
                let [each, item, work, gate] = [(); 4].map(|()| self.name());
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
                    [self.promoting(map(&each, 2, body)), unless(&gate, when)],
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
                let (work, gate) = (self.name(), self.name());
                let field = if self.random.u8(..4) == 0 {
                    "value?"
                } else {
                    "value"
                };
                let child = step(&work)
                    .with("output", record([(field, r#type)]))
                    .copying(&work, path);
                let child = self.tested(child, ERRORS);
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
                seq(&name, [child, unless(&gate, when)].into_iter().chain(later))
            }
            11 => either(&name, self.guard(), self.body(inner), self.body(inner)),
            12 => choice(
                &name,
                [
                    (self.guard(), self.body(inner)),
                    (self.guard(), self.body(inner)),
                ],
            ),
            13 | 16 => {
                let (review, other) = (self.review(), self.body(inner));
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
                self.tested(par(&name, join, branches), labels)
            }
            14 => {
                let rounds = repeat(&name, self.body(inner));
                let until = if self.random.bool() {
                    self.guard()
                } else {
                    Value::Null
                };
                self.tested(rounds.with("until", until), "converged exhausted")
            }
            _ => {
                let each = map(&name, 2, self.body(inner));
                self.tested(each, "ok overflow")
            }
        };
        self.promoting(group)
    }

    /// It persists with one sort of node, or those that are hard to get right would be rare.
    fn grow(&mut self, root: &mut Value) {
        let (known, sort) = (self.controls.len(), self.random.u8(4..18));
        for _ in 0..8 {
            let list = self.random.choice(lists(root)).unwrap();
            if try_insert(
                root,
                &list,
                self.random.usize(..=room(root, &list)),
                self.node_of(sort, 2),
            ) {
                return;
            }
            self.controls.truncate(known);
        }
    }

    /// Returns how many reads were admitted.
    fn add_readers(&mut self, root: &mut Value) -> usize {
        let mut admitted = 0;

        for place in &lists(root) {
            for (path, r#type) in [
                ("note", text()),
                ("plan.title", text()),
                ("results", list(text())),
            ] {
                let reader = step(&self.name()).reading(path, r#type);
                admitted += usize::from(try_insert(root, place, room(root, place), reader));
            }
        }
        admitted
    }
}

/// The last index at which a node may go. The root's list ends with its `succeed`.
fn room(root: &Value, list: &str) -> usize {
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
    Run::of(grown.clone())
        .admit()
        .map(|_| *root = grown)
        .is_ok()
}

fn lists(root: &Value) -> Vec<String> {
    let mut lists = Vec::new();
    find_lists(root, String::new(), &mut lists);
    lists
}

/// The JSON pointers of every `seq`'s children.
fn find_lists(value: &Value, at: String, found: &mut Vec<String>) {
    for (index, member) in value.as_array().into_iter().flatten().enumerate() {
        find_lists(member, format!("{at}/{index}"), found);
    }
    found.extend(value.get("children").map(|_| format!("{at}/children")));
    for key in ["children", "branches", "node", "otherwise", "body"] {
        value
            .get(key)
            .into_iter()
            .for_each(|inner| find_lists(inner, format!("{at}/{key}"), found));
    }
}

#[test]
fn an_admitted_graph_runs_to_a_result_within_its_bounds() {
    let seeds = std::env::var("ZEROSHOT_TEST_SEEDS").map_or(50, |seeds| seeds.parse().unwrap());
    let (mut reads, mut kinds) = (0, String::new());
    for seed in 0..seeds {
        let controls = vec![("first".into(), ERRORS)];
        let mut grower = Grower {
            random: Rng::with_seed(seed),
            controls,
            count: 0,
        };
        let mut root = seq("root", [writer("first", "note", text()), succeed("done")]);
        (0..GROWTH).for_each(|_| grower.grow(&mut root));
        reads += grower.add_readers(&mut root);
        let mut run = Run::of(root.clone());
        let input = run.admit().unwrap().graph().initial_input.clone();
        for _ in 0..PLAYS {
            run.input = any_value(&input, &mut grower.random);
            // An input that overflows a map can make a read uncertain.
            if let Ok(admitted) = run.admit() {
                play(&Arc::new(admitted), &mut grower.random, &|| {
                    format!("seed {seed}: {root}")
                });
            }
        }
        kinds = kinds + &root.to_string();
    }

    assert!(reads >= seeds as usize, "only {reads} reads were admitted");
    for kind in [
        "par", "loop", "map", "choice", "first", "quorum", "k_of_map", "k_of_n",
    ] {
        assert!(
            kinds.contains(&format!(r#""kind":"{kind}""#)),
            "no graph has a `{kind}`"
        );
    }
}
