//! The short form: a process as a list of steps, compiled to an ordinary graph and its plan.
//!
//! It fails closed. Every error ends the run, and so does every rejection that no loop repairs.

mod build;
mod cast;
mod deliver;
mod groups;
mod items;
mod loops;
mod members;
mod order;
mod route;
mod scope;
mod state;
pub(crate) mod syntax;
mod work;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use build::NO_ITEMS;
pub use cast::Cast;
use serde_json::Value;
pub use syntax::Mode;
use zeroshot_protocol::graph::{Field, Graph, Node, Policy, PolicyDefault, Profile, Type};
use zeroshot_protocol::json;
use zeroshot_protocol::text::Name;

use self::build::name;
use self::cast::{Choices, Part};
use self::items::{Item, Kind, Reader};
use self::order::Order;
use self::scope::Scope;
use self::state::State;
use crate::document::{self, Flaw, Pointer};

const SYNTAX: &str = "graph-syntax";
/// Any step may be given all the data, so the graph can grow as their product.
const MAX_STEPS_TIMES_DATA_BYTES: usize = 16 << 20;
/// How many further copies of the data a graph of any length has, in its input and its groups.
const EXTRA_DATA_COPIES: usize = 16;
/// What a record counts for beside its JSON, since it takes far more memory than a field.
const RECORD_BYTES: usize = 256;

/// What a short file says beside its graph.
pub struct Compiled {
    pub cast: Cast,
    places: HashMap<Name, Pointer>,
}

struct Compiler {
    input: Type,
    /// Those that always have a value.
    inputs: BTreeSet<Name>,
    /// The outputs of the whole file, but for those of single items.
    handed_on: BTreeSet<Name>,
    result: BTreeSet<Name>,
    delivers: bool,
    has_summary: bool,
    state: State,
    parts: Vec<(Name, Pointer, Part)>,
    places: HashMap<Name, Pointer>,
    flaws: Vec<Flaw>,
}

/// A full graph has these, and a short file has not.
pub fn is_short(value: &Value) -> bool {
    ["root", "profile", "initialInput"]
        .iter()
        .all(|key| value.get(key).is_none())
}

/// `delivery` replaces the mode of the file's own.
pub fn compile(value: &Value, delivery: Option<Mode>) -> Result<(Graph, Compiled), Vec<Flaw>> {
    let top = Pointer::default();
    if !value.is_object() {
        return Err(vec![flaw(
            &top,
            SYNTAX,
            "a process has keys and values; list its steps under `steps:`",
        )]);
    }

    let mut reader = Reader {
        delivery,
        flaws: Vec::new(),
        count: 0,
        fields: 0,
    };
    reader
        .count_fields(&value["input"], &top.to("input"))
        .map_err(|flaw| vec![flaw])?;
    let items = reader.list(items::list_in(&value["steps"]), &top.to("steps"), 0);
    let head = document::read::<syntax::File>(value, &top, SYNTAX).and_then(|file| {
        let task = Field {
            r#type: Type::String {},
            required: true,
        };
        let input = file
            .input
            .as_ref()
            .map(|input| members::fields(input, &top.to("input")))
            .transpose()?;
        if file.steps.is_empty() {
            return Err(flaw(
                &top.to("steps"),
                SYNTAX,
                "`steps` is empty; list at least one",
            ));
        }
        Ok((file, input.unwrap_or_else(|| [(name("task"), task)].into())))
    });
    let (file, input) = match head {
        Ok(head) if reader.flaws.is_empty() => head,
        head => return Err(head.err().into_iter().chain(reader.flaws).collect()),
    };

    let order = Order::of(&items, file.require_approval.is_some());
    let mut compiler = Compiler {
        input: Type::Record {
            fields: input.clone(),
        },
        inputs: BTreeSet::new(),
        handed_on: BTreeSet::new(),
        result: BTreeSet::new(),
        delivers: false,
        has_summary: false,
        state: State::default(),
        parts: Vec::new(),
        places: HashMap::new(),
        flaws: order.flaws,
    };
    compiler
        .declare_all(&input, &items)
        .map_err(|flaw| vec![flaw])?;
    let (result, at_end) = (
        file.result.iter().flat_map(|fields| fields.iter()),
        Scope {
            outputs: compiler.handed_on.clone(),
            ..Scope::default()
        },
    );
    compiler.result = result
        .filter(|field| compiler.is_readable(field, &top.to("result"), &at_end))
        .cloned()
        .collect();
    let mut root = match compiler.list(
        name("run.all"),
        &Vec::from_iter(&items),
        &mut Scope::default(),
        true,
    ) {
        root @ Node::Seq(_) => root,
        only => build::seq(name("run.all"), vec![only]),
    };
    if delivery.is_some_and(|mode| mode != Mode::None) && !compiler.delivers {
        compiler.refuse(
            &top.to("steps"),
            "delivery-count",
            "it has no `deliver` step, so it delivers nothing; leave the flag out",
        );
    }
    if !compiler.flaws.is_empty() {
        return Err(compiler.flaws);
    }
    compiler.state.declare_in(&mut root);
    let graph = Graph {
        schema: None,
        description: None,
        profile: Profile::Full,
        initial_input: compiler.input,
        policy: Policy {
            policy: "policy.native-v2@1".parse().expect("it is a reference"),
            default: PolicyDefault::Deny,
        },
        root,
    };
    let usual = Choices {
        harness: file.agent,
        provider: file.provider,
        model: file.model,
        effort: file.effort,
        fallbacks: file.fallbacks,
        ..Choices::default()
    };
    let cast = Cast {
        usual,
        size: file.size,
        parts: compiler.parts,
        require_approval: file.require_approval.or(order.approval),
        end_on_stall: file.end_on_stall,
        keep_ignored: file.keep_ignored,
        deliver_ignored: file.deliver_ignored,
        budget: file.budget,
    };
    Ok((
        graph,
        Compiled {
            cast,
            places: compiler.places,
        },
    ))
}

impl Compiled {
    /// The step that a node of the graph came from, and where that is written.
    pub fn origin(&self, node: &Name) -> Option<(&Name, &Pointer)> {
        let mut names =
            std::iter::successors(Some(node.as_str()), |name| Some(name.rsplit_once('.')?.0));
        names.find_map(|name| self.places.get_key_value(name))
    }
}

impl Compiler {
    /// Beforehand, since a step in a loop may read what a later one wrote in the round before.
    fn declare_all(&mut self, input: &BTreeMap<Name, Field>, items: &[Item]) -> Result<(), Flaw> {
        let (top, all): (_, Vec<_>) = (
            Pointer::default(),
            items.iter().flat_map(Item::walk).collect(),
        );
        for (field, declared) in input {
            let sets_rounds = |item: &&Item| match &item.kind {
                Kind::Loop(repeat) => repeat.from.as_ref().is_some_and(|path| path[0] == *field),
                _ => false,
            };
            if work::always_has_value(declared) {
                self.inputs.insert(field.clone());
                self.declare(field, &declared.r#type, &top);
            } else if !all.iter().any(sets_rounds) {
                let message = format!(
                    "`{field}?` has no empty value, so no step could be given it; make it required, or an optional field of a record"
                );
                self.refuse(&top.to("input"), SYNTAX, message);
            }
        }
        self.delivers = all.iter().any(|item| matches!(item.kind, Kind::Deliver(_)));
        self.declare_outputs(input, &Vec::from_iter(items), false);
        let feedback_bytes = 64 * all.iter().filter(|item| item.is_check()).count();
        let data = json::to_string(&self.state.fields);
        let record_bytes = RECORD_BYTES * data.matches(r#""kind":"record""#).count();
        let data_bytes = data.len() + record_bytes + feedback_bytes;
        if (all.len() + EXTRA_DATA_COPIES) * data_bytes > MAX_STEPS_TIMES_DATA_BYTES {
            let message = "it has too many steps for so many inputs, outputs and checks; split it, or use `each`";
            return Err(flaw(&top.to("steps"), "ceiling", message));
        }
        Ok(())
    }

    fn declare_outputs(
        &mut self,
        input: &BTreeMap<Name, Field>,
        items: &[&Item],
        is_per_item: bool,
    ) {
        for item in items {
            let mut outputs = item
                .work()
                .map(|work| work.output.clone())
                .unwrap_or_default();
            if self.delivers && item.work().is_some_and(|work| work.written.summary) {
                self.has_summary = true;
                outputs.extend(work::SUMMARY.map(|field| (name(field), Type::String {})));
            }
            if let Kind::Each(each) = &item.kind {
                let lists = groups::collected(&each.items).map(|(field, item)| {
                    (
                        field.clone(),
                        Type::Array {
                            items: Box::new(item.clone()),
                        },
                    )
                });
                outputs.extend(
                    Some(build::payload(lists))
                        .filter(|lists| *lists != Type::Null {})
                        .map(|lists| (item.name.clone(), lists)),
                );
            }
            for (field, r#type) in outputs {
                if input.contains_key(&field) || field.as_str() == "item" {
                    self.refuse(
                        &item.at,
                        "duplicate-name",
                        format!("`{field}` is taken, by the run's input or an `each`; rename one"),
                    );
                }
                self.declare(&field, &r#type, &item.at);
                if !is_per_item {
                    self.handed_on.insert(field);
                }
            }
            let is_per_item = is_per_item || matches!(item.kind, Kind::Each(_));
            self.declare_outputs(input, &item.children(), is_per_item);
        }
    }

    fn refuse(&mut self, at: &Pointer, code: &'static str, message: impl Into<String>) {
        self.flaws.push(flaw(at, code, message));
    }
}

fn flaw(at: &Pointer, code: &'static str, message: impl Into<String>) -> Flaw {
    Flaw {
        at: at.clone(),
        code,
        message: message.into(),
    }
}

#[cfg(test)]
mod tests;
