//! Reads a short file's steps into a tree, and finds every fault that an item has by itself.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use zeroshot_protocol::constraints::Linter;
use zeroshot_protocol::graph::{Count, NonEmpty, Path, Type};
use zeroshot_protocol::plan::{Argument, Workspace};
use zeroshot_protocol::text::Name;

use super::members::{timeout, work};
use super::syntax::{self, Mode};
use super::{SYNTAX, flaw};
use crate::document::{self, Flaw, Pointer};
use crate::spelling;

const KINDS: [&str; 14] = [
    "step",
    "review",
    "ask",
    "command",
    "constraints",
    "recheck",
    "loop",
    "parallel",
    "sequence",
    "each",
    "branch",
    "deliver",
    "succeed",
    "fail",
];
/// In all. The graph's own limit, on nodes, is reached before.
const MAX_ITEMS: usize = 4096;
/// In the input and all outputs together. The compiler holds several copies of each.
const MAX_FIELDS: usize = 10_000;
/// Each level is a few of the graph's 64.
const MAX_DEPTH: usize = 12;

pub struct Item {
    pub name: Name,
    /// Of the key that gives its kind and name.
    pub key: Pointer,
    pub at: Pointer,
    pub kind: Kind,
}

pub enum Kind {
    Work(Box<Work>),
    Loop(Loop),
    /// With its quorum.
    Parallel(Vec<Item>, Option<Count>),
    Sequence(Vec<Item>),
    Each(Each),
    /// The item's name is that of the node whose answer decides.
    Branch(Vec<Case>),
    Deliver(Deliver),
    Succeed,
    Fail,
}

pub struct Loop {
    pub rounds: Count,
    pub from: Option<Path>,
    pub items: Vec<Item>,
}

pub struct Each {
    pub over: Name,
    pub most: Count,
    pub items: Vec<Item>,
}

pub struct Case {
    pub labels: Vec<Name>,
    pub at: Pointer,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Step,
    Review,
    Ask,
    Command,
    Constraints,
    Recheck,
}

pub struct Work {
    pub role: Role,
    pub written: syntax::Work,
    pub command: Option<NonEmpty<Argument>>,
    pub linters: Vec<Linter>,
    pub output: BTreeMap<Name, Type>,
    pub timeout: Option<Count>,
}

pub struct Deliver {
    pub mode: Mode,
    pub written: syntax::Deliver,
    pub timeout: Option<Count>,
}

impl Work {
    pub fn writes(&self) -> bool {
        self.role == Role::Step || self.written.workspace == Some(Workspace::Shared)
    }
}

pub struct Reader {
    /// Replaces the file's own.
    pub delivery: Option<Mode>,
    pub flaws: Vec<Flaw>,
    pub count: usize,
    /// How many fields have been declared so far.
    pub fields: usize,
}

impl Item {
    pub fn children(&self) -> Vec<&Item> {
        match &self.kind {
            Kind::Loop(Loop { items, .. })
            | Kind::Each(Each { items, .. })
            | Kind::Parallel(items, _)
            | Kind::Sequence(items) => items.iter().collect(),
            Kind::Branch(cases) => cases.iter().flat_map(|case| &case.items).collect(),
            _ => Vec::new(),
        }
    }

    /// Itself and all inside it.
    pub fn walk(&self) -> Vec<&Item> {
        std::iter::once(self)
            .chain(self.children().into_iter().flat_map(Item::walk))
            .collect()
    }

    pub fn work(&self) -> Option<&Work> {
        if let Kind::Work(work) = &self.kind {
            Some(work)
        } else {
            None
        }
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.work().is_some_and(|work| work.role == role)
    }

    /// Whether it can reject the work.
    pub fn is_check(&self) -> bool {
        matches!(
            self.kind,
            Kind::Deliver(Deliver {
                mode: Mode::PullRequest | Mode::Merge,
                ..
            })
        ) || self
            .work()
            .is_some_and(|work| !matches!(work.role, Role::Step | Role::Ask))
    }

    /// The checks whose rejection can be told once this item has ended.
    pub fn checks(&self) -> Vec<&Item> {
        match &self.kind {
            Kind::Parallel(items, _) => items.iter().filter(|item| item.is_check()).collect(),
            Kind::Each(Each { items, .. }) if items.len() == 1 && items[0].is_check() => {
                vec![&items[0]]
            }
            _ => self.is_check().then_some(self).into_iter().collect(),
        }
    }
}

impl Reader {
    /// Counts the fields of an `input` or `output`, and refuses them past the limit.
    pub fn count_fields(&mut self, declared: &Value, at: &Pointer) -> Result<(), Flaw> {
        let mut pending = vec![declared];
        while let Some(next) = pending.pop() {
            let before = pending.len();
            pending.extend(
                next.as_object()
                    .into_iter()
                    .flat_map(Map::values)
                    .chain(list_in(next)),
            );
            self.fields += pending.len() - before;
        }
        if self.fields > MAX_FIELDS && !declared.is_null() {
            let message = format!(
                "a file may declare {MAX_FIELDS} fields in its input and outputs; use fewer"
            );
            return Err(flaw(at, "ceiling", message));
        }
        Ok(())
    }

    pub fn list(&mut self, values: &[Value], at: &Pointer, depth: usize) -> Vec<Item> {
        let cases = |value: &Value| value["cases"].as_object().map_or(0, Map::len);
        let parts = values
            .iter()
            .map(|value| list_in(&value["linters"]).len() + cases(value));
        self.count += values.len() + parts.sum::<usize>();
        if self.count > MAX_ITEMS || depth > MAX_DEPTH {
            let message = format!(
                "a file has {MAX_ITEMS} steps, cases and linters at most, {MAX_DEPTH} levels deep"
            );
            self.flaws.push(flaw(at, "ceiling", message));
            return Vec::new();
        }
        let mut items = Vec::new();
        for (index, value) in values.iter().enumerate() {
            match self.item(value, at.to(index), depth) {
                Ok(Item {
                    kind:
                        Kind::Deliver(Deliver {
                            mode: Mode::None, ..
                        }),
                    ..
                }) => {}
                Ok(item) => items.push(item),
                Err(found) => {
                    self.flaws.push(found);
                    let inner = value["steps"].as_array();
                    inner.iter().for_each(|inner| {
                        _ = self.list(inner, &at.to(index).to("steps"), depth + 1)
                    });
                }
            }
        }
        items
    }

    fn steps(&mut self, value: &Value, group: &Pointer, depth: usize) -> Vec<Item> {
        let values = list_in(&value["steps"]);
        if values.is_empty() {
            self.flaws.push(flaw(
                &group.to("steps"),
                SYNTAX,
                "`steps` is empty; list at least one",
            ));
        }
        self.list(values, &group.to("steps"), depth + 1)
    }

    fn item(&mut self, value: &Value, at: Pointer, depth: usize) -> Result<Item, Flaw> {
        let key = kind_of(value, &at)?;
        self.count_fields(&value["output"], &at.to("output"))?;
        let name: Name = match key {
            "deliver" => Name::known("deliver"),
            _ if !value[key].is_string() => {
                return Err(flaw(
                    &at.to(key),
                    SYNTAX,
                    format!(
                        "`{key}` takes a name; what it holds goes in further keys, such as `steps`"
                    ),
                ));
            }
            _ => own_name(read(&value[key], &at.to(key))?, &at.to(key))?,
        };
        let kind = match key {
            "loop" => {
                let written: syntax::Loop = read(value, &at)?;
                let from = written
                    .rounds_from
                    .map(|path| read(&path.split('.').collect(), &at.to("roundsFrom")));
                let (from, items) = (from.transpose()?, self.steps(value, &at, depth));
                let awaits_forge =
                    |step: &Value| step["deliver"] == "pull_request" || step["deliver"] == "merge";
                // A flag has replaced its only check, so nothing can ask for a second round.
                if list_in(&value["steps"]).iter().any(awaits_forge)
                    && items.iter().all(|item| item.checks().is_empty())
                {
                    Kind::Loop(Loop {
                        rounds: 1.into(),
                        from: None,
                        items,
                    })
                } else {
                    Kind::Loop(Loop {
                        rounds: written.rounds,
                        from,
                        items,
                    })
                }
            }
            "parallel" => {
                let syntax::Parallel { steps, quorum, .. } = read(value, &at)?;
                let items = self.steps(value, &at, depth);
                let votes =
                    |item: &Item| item.is_check() && item.work().is_some_and(|work| !work.writes());
                if quorum.is_some_and(|quorum| {
                    quorum.get() > steps.len() as u64 || !items.iter().all(votes)
                }) {
                    let message = "a `quorum` needs at least that many steps, all of them checks that change nothing";
                    self.flaws.push(flaw(&at.to("quorum"), SYNTAX, message));
                }
                Kind::Parallel(items, quorum)
            }
            "sequence" => {
                read::<syntax::Sequence>(value, &at)?;
                Kind::Sequence(self.steps(value, &at, depth))
            }
            "each" => {
                let syntax::Each {
                    over,
                    max_items: most,
                    ..
                } = read(value, &at)?;
                Kind::Each(Each {
                    over,
                    most,
                    items: self.steps(value, &at, depth),
                })
            }
            "branch" => Kind::Branch(self.cases(value, &at, depth)?),
            "deliver" => {
                let written: syntax::Deliver = read(value, &at)?;
                let mode = self.delivery.unwrap_or(written.deliver);
                if mode != Mode::None
                    && (mode == Mode::Comment) != (written.deliver == Mode::Comment)
                {
                    let message =
                        "a comment and a change cannot take each other's place; leave the flag out";
                    return Err(flaw(&at.to(key), "delivery-binding", message));
                }
                Kind::Deliver(Deliver {
                    mode,
                    timeout: written
                        .timeout
                        .as_ref()
                        .map(|text| timeout(text, &at.to("timeout")))
                        .transpose()?,
                    written,
                })
            }
            "succeed" => read::<syntax::Succeed>(value, &at).map(|_| Kind::Succeed)?,
            "fail" => read::<syntax::Fail>(value, &at).map(|_| Kind::Fail)?,
            _ => Kind::Work(Box::new(work(key, value, &at)?)),
        };
        Ok(Item {
            name,
            key: at.to(key),
            at,
            kind,
        })
    }

    fn cases(&mut self, value: &Value, at: &Pointer, depth: usize) -> Result<Vec<Case>, Flaw> {
        let branch: syntax::Branch = read(value, at)?;
        let cases = branch.cases.keys().map(|key| {
            let steps = list_in(&value["cases"][key]);
            let at = at.to("cases").to(key);
            let labels = read(&key.split(',').map(str::trim).collect(), &at)?;
            Ok(Case {
                labels,
                items: self.list(steps, &at, depth + 1),
                at,
            })
        });
        cases.collect()
    }
}

/// The items of a list, or none if the value is no list.
pub fn list_in(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn kind_of(value: &Value, at: &Pointer) -> Result<&'static str, Flaw> {
    let kinds: Vec<_> = KINDS
        .into_iter()
        .filter(|kind| value.get(kind).is_some())
        .collect();
    let message = match kinds[..] {
        [kind] => return Ok(kind),
        [first, second, ..] => {
            format!("it is both a `{second}` and a `{first}`; begin each item with a `-`")
        }
        [] => {
            let keys = value.as_object().into_iter().flatten().map(|(key, _)| key);
            let mut slips = keys
                .filter(|key| *key != "steps")
                .map(|key| (key, spelling::hint(key, KINDS)));
            match slips.find(|(_, hint)| !hint.is_empty()) {
                Some((key, hint)) => format!("`{key}` is no kind of step{hint}"),
                None => format!(
                    "a step begins with its kind and name; the kinds are {}",
                    KINDS.join(", ")
                ),
            }
        }
    };
    Err(flaw(at, SYNTAX, message))
}

/// Names with a `.` are kept for what the compiler adds, and so is some of the length.
pub fn own_name(name: Name, at: &Pointer) -> Result<Name, Flaw> {
    match name.as_str().contains('.') || name.as_str().len() > 48 {
        true => Err(flaw(
            at,
            SYNTAX,
            "a name here has no `.`, and 48 characters at most",
        )),
        false => Ok(name),
    }
}

pub fn read<T: DeserializeOwned>(value: &Value, at: &Pointer) -> Result<T, Flaw> {
    document::read(value, at, SYNTAX)
}
