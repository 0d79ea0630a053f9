//! Parses a short file into items, and finds the errors that each item has on its own.

mod types;
mod work;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::graph::{Count, Field, Type};
use zeroshot_protocol::text::Name;

use super::SYNTAX;
use super::items::{Case, Deliver, Each, Item, ItemKind, Loop};
use super::syntax::{self, DeliveryMode};
use crate::document::{self, DocumentError, Pointer};
use crate::spelling;

/// The keys that give an item its kind. Every item has exactly one of them.
const KIND_KEYS: [&str; 16] = [
    "step",
    "review",
    "ask",
    "command",
    "tests",
    "constraints",
    "recheck",
    "approve",
    "loop",
    "parallel",
    "sequence",
    "each",
    "branch",
    "deliver",
    "succeed",
    "fail",
];
/// The most steps, cases and linters in a file. The graph's limit on nodes is usually reached
/// first.
const MAX_ITEMS: usize = 4096;
/// The most fields in the input and all outputs together. The compiler holds several copies of
/// each.
const MAX_FIELDS: usize = 10_000;
/// The deepest nesting of steps. Each level takes a few of the graph's 64.
const MAX_DEPTH: usize = 12;
const MAX_NAME_BYTES: usize = 48;
const EMPTY_STEPS: &str = "`steps` is empty; list at least one";

/// A short file that has no errors in its individual keys and items.
pub struct ShortFile {
    /// The top-level keys as they are written.
    pub settings: syntax::File,
    pub input: BTreeMap<Name, Field>,
    pub items: Vec<Item>,
}

/// Parses a short file. `delivery_override` replaces the mode of its `deliver` step.
pub fn parse_file(
    value: &Value,
    delivery_override: Option<DeliveryMode>,
) -> Result<ShortFile, Vec<DocumentError>> {
    let root = Pointer::root();
    if !value.is_object() {
        let message = "a process must be keys and values; list its steps under `steps:`";
        return Err(vec![syntax_error(&root, message)]);
    }
    let mut parser = ItemParser {
        delivery_override,
        errors: Vec::new(),
        item_count: 0,
        field_count: 0,
    };
    parser
        .count_fields(&value["input"], &root.join("input"))
        .map_err(|error| vec![error])?;
    let items = parser.parse_list(as_list(&value["steps"]), &root.join("steps"), 0);
    match parse_top_level(value, items) {
        Ok(file) if parser.errors.is_empty() => Ok(file),
        Ok(_) => Err(parser.errors),
        Err(error) => {
            parser.errors.insert(0, error);
            Err(parser.errors)
        }
    }
}

fn parse_top_level(value: &Value, items: Vec<Item>) -> Result<ShortFile, DocumentError> {
    let root = Pointer::root();
    let settings: syntax::File = deserialize(value, &root)?;
    let input = match &settings.input {
        Some(input) => types::parse_fields(input, &root.join("input"))?,
        None => {
            let task = Field {
                r#type: Type::String {},
                required: true,
            };
            BTreeMap::from([(Name::known("task"), task)])
        }
    };
    if let Some(Err(error)) = settings.environment.as_ref().map(Environment::check) {
        return Err(syntax_error(&root.join("environment"), error.to_string()));
    }
    if settings.steps.is_empty() {
        return Err(syntax_error(&root.join("steps"), EMPTY_STEPS));
    }
    Ok(ShortFile {
        settings,
        input,
        items,
    })
}

struct ItemParser {
    delivery_override: Option<DeliveryMode>,
    errors: Vec<DocumentError>,
    item_count: usize,
    field_count: usize,
}

impl ItemParser {
    /// Counts the fields of an `input` or `output`, and fails once the file has too many.
    fn count_fields(
        &mut self,
        declaration: &Value,
        pointer: &Pointer,
    ) -> Result<(), DocumentError> {
        let mut pending = vec![declaration];
        while let Some(next) = pending.pop() {
            let length_before = pending.len();
            pending.extend(next.as_object().into_iter().flat_map(Map::values));
            pending.extend(as_list(next));
            self.field_count += pending.len() - length_before;
        }
        if self.field_count > MAX_FIELDS && !declaration.is_null() {
            let message = format!(
                "a file may declare {MAX_FIELDS} fields in its input and outputs; use fewer"
            );
            return Err(DocumentError::new(pointer, "ceiling", message));
        }
        Ok(())
    }

    /// Parses a list of items. An item with an error is reported and left out.
    fn parse_list(&mut self, values: &[Value], pointer: &Pointer, depth: usize) -> Vec<Item> {
        for value in values {
            let cases = value["cases"].as_object().map_or(0, Map::len);
            self.item_count += 1 + as_list(&value["linters"]).len() + cases;
        }
        if self.item_count > MAX_ITEMS || depth > MAX_DEPTH {
            let message = format!(
                "a file may have {MAX_ITEMS} steps, cases and linters at most, {MAX_DEPTH} levels \
                 deep; split it"
            );
            self.errors
                .push(DocumentError::new(pointer, "ceiling", message));
            return Vec::new();
        }
        let mut items = Vec::new();
        for (index, value) in values.iter().enumerate() {
            match self.parse_item(value, pointer.join(index), depth) {
                Ok(item) => match &item.kind {
                    ItemKind::Deliver(deliver) if deliver.mode == DeliveryMode::None => {}
                    _ => items.push(item),
                },
                Err(error) => {
                    self.errors.push(error);
                    // Parse the nested steps anyway, so that their errors are reported too.
                    if let Some(nested) = value["steps"].as_array() {
                        self.parse_list(nested, &pointer.join(index).join("steps"), depth + 1);
                    }
                }
            }
        }
        items
    }

    /// Parses the `steps` of a group.
    fn parse_steps(&mut self, group: &Value, pointer: &Pointer, depth: usize) -> Vec<Item> {
        let pointer = pointer.join("steps");
        let values = as_list(&group["steps"]);
        if values.is_empty() {
            self.errors.push(syntax_error(&pointer, EMPTY_STEPS));
        }
        self.parse_list(values, &pointer, depth + 1)
    }

    fn parse_item(
        &mut self,
        value: &Value,
        pointer: Pointer,
        depth: usize,
    ) -> Result<Item, DocumentError> {
        let key = find_kind_key(value, &pointer)?;
        let name_pointer = pointer.join(key);
        self.count_fields(&value["output"], &pointer.join("output"))?;
        let name = if key == "deliver" {
            Name::known("deliver")
        } else if value[key].is_string() {
            parse_name(&value[key], &name_pointer)?
        } else {
            let message = format!(
                "`{key}` takes a name; what it holds goes in further keys, such as `steps`"
            );
            return Err(syntax_error(&name_pointer, message));
        };
        let kind = match key {
            "loop" => ItemKind::Loop(self.parse_loop(value, &pointer, depth)?),
            "parallel" => self.parse_parallel(value, &pointer, depth)?,
            "sequence" => {
                deserialize::<syntax::Sequence>(value, &pointer)?;
                ItemKind::Sequence(self.parse_steps(value, &pointer, depth))
            }
            "each" => {
                let keys: syntax::Each = deserialize(value, &pointer)?;
                ItemKind::Each(Each {
                    over: keys.over,
                    max_items: keys.max_items,
                    items: self.parse_steps(value, &pointer, depth),
                })
            }
            "branch" => ItemKind::Branch(self.parse_cases(value, &pointer, depth)?),
            "deliver" => ItemKind::Deliver(self.parse_deliver(value, &pointer)?),
            "succeed" => {
                deserialize::<syntax::Succeed>(value, &pointer)?;
                ItemKind::Succeed
            }
            "fail" => {
                deserialize::<syntax::Fail>(value, &pointer)?;
                ItemKind::Fail
            }
            _ => ItemKind::Work(Box::new(work::parse_work(key, value, &pointer)?)),
        };
        Ok(Item {
            name,
            name_pointer,
            pointer,
            kind,
        })
    }

    fn parse_loop(
        &mut self,
        value: &Value,
        pointer: &Pointer,
        depth: usize,
    ) -> Result<Loop, DocumentError> {
        let keys: syntax::Loop = deserialize(value, pointer)?;
        let rounds_from = match keys.rounds_from {
            Some(path) => Some(deserialize(
                &path.split('.').collect(),
                &pointer.join("roundsFrom"),
            )?),
            None => None,
        };
        let mut items = self.parse_steps(value, pointer, depth);
        let waits_for_forge =
            |step: &Value| step["deliver"] == "pull_request" || step["deliver"] == "merge";
        let is_written_with_forge = as_list(&value["steps"]).iter().any(waits_for_forge);
        // A loop without checks repeats all its steps, and a delivery cannot end a nested one.
        if depth == 0 && (is_written_with_forge || items.iter().any(Item::has_checks)) {
            for item in &mut items {
                if let ItemKind::Deliver(deliver) = &mut item.kind {
                    deliver.is_in_repair_loop = true;
                }
            }
        }
        // If an override has removed the loop's only check, nothing can ask for a second round.
        if is_written_with_forge && !items.iter().any(Item::has_checks) {
            return Ok(Loop {
                rounds: 1.into(),
                rounds_from: None,
                items,
            });
        }
        Ok(Loop {
            rounds: keys.rounds,
            rounds_from,
            items,
        })
    }

    fn parse_parallel(
        &mut self,
        value: &Value,
        pointer: &Pointer,
        depth: usize,
    ) -> Result<ItemKind, DocumentError> {
        let keys: syntax::Parallel = deserialize(value, pointer)?;
        let items = self.parse_steps(value, pointer, depth);
        let can_vote =
            |item: &Item| item.is_check() && item.work().is_some_and(|work| !work.is_writer());
        if let Some(quorum) = keys.quorum
            && (quorum.get() > keys.steps.len() as u64 || !items.iter().all(can_vote))
        {
            let message =
                "a `quorum` needs at least that many steps, all of them checks that change nothing";
            self.errors
                .push(syntax_error(&pointer.join("quorum"), message));
        }
        Ok(ItemKind::Parallel {
            items,
            quorum: keys.quorum,
        })
    }

    fn parse_cases(
        &mut self,
        value: &Value,
        pointer: &Pointer,
        depth: usize,
    ) -> Result<Vec<Case>, DocumentError> {
        let keys: syntax::Branch = deserialize(value, pointer)?;
        let mut cases = Vec::new();
        for key in keys.cases.keys() {
            let pointer = pointer.join("cases").join(key);
            let labels = deserialize(&key.split(',').map(str::trim).collect(), &pointer)?;
            let items = self.parse_list(as_list(&value["cases"][key]), &pointer, depth + 1);
            cases.push(Case {
                labels,
                pointer,
                items,
            });
        }
        Ok(cases)
    }

    fn parse_deliver(&self, value: &Value, pointer: &Pointer) -> Result<Deliver, DocumentError> {
        let keys: syntax::Deliver = deserialize(value, pointer)?;
        let mode = self.delivery_override.unwrap_or(keys.deliver);
        if mode != DeliveryMode::None
            && (mode == DeliveryMode::Comment) != (keys.deliver == DeliveryMode::Comment)
        {
            let message = "a flag cannot switch a delivery between posting a comment and \
                           delivering files; leave the flag out";
            return Err(DocumentError::new(
                &pointer.join("deliver"),
                "delivery-binding",
                message,
            ));
        }
        let timeout_ms = parse_timeout(keys.timeout.as_deref(), pointer)?;
        Ok(Deliver {
            mode,
            keys,
            is_in_repair_loop: false,
            timeout_ms,
        })
    }
}

/// Returns the one key of an item that gives its kind.
fn find_kind_key(value: &Value, pointer: &Pointer) -> Result<&'static str, DocumentError> {
    let found: Vec<_> = KIND_KEYS
        .into_iter()
        .filter(|key| value.get(key).is_some())
        .collect();
    let message = match found[..] {
        [key] => return Ok(key),
        [first, second, ..] => {
            format!("this item is both a `{second}` and a `{first}`; begin each item with a `-`")
        }
        [] => missing_kind_message(value),
    };
    Err(syntax_error(pointer, message))
}

fn missing_kind_message(item: &Value) -> String {
    let keys = item.as_object().into_iter().flat_map(Map::keys);
    for key in keys.filter(|key| *key != "steps") {
        let hint = spelling::hint(key, KIND_KEYS);
        if !hint.is_empty() {
            return format!("unknown kind of step `{key}`{hint}");
        }
    }
    format!(
        "a step must begin with its kind and name; the kinds are {}",
        KIND_KEYS.join(", ")
    )
}

/// Parses the name of a step or a field. The `.` and part of a name's maximum length are reserved
/// for the names that the compiler generates.
fn parse_name(value: &Value, pointer: &Pointer) -> Result<Name, DocumentError> {
    let name: Name = deserialize(value, pointer)?;
    if name.as_str().contains('.') || name.as_str().len() > MAX_NAME_BYTES {
        let message = format!(
            "the name `{name}` is not allowed; use one with no `.` and at most {MAX_NAME_BYTES} \
             characters"
        );
        return Err(syntax_error(pointer, message));
    }
    Ok(name)
}

/// Converts the `timeout` key of the item at `item_pointer` to milliseconds.
fn parse_timeout(
    text: Option<&str>,
    item_pointer: &Pointer,
) -> Result<Option<Count>, DocumentError> {
    let Some(text) = text else {
        return Ok(None);
    };
    let pointer = item_pointer.join("timeout");
    match humantime::parse_duration(text) {
        Ok(timeout) if timeout >= Duration::from_millis(1) => {
            deserialize(&(timeout.as_millis() as f64).into(), &pointer).map(Some)
        }
        _ => {
            let message = format!("invalid timeout `{text}`; write it like `90s` or `20m`");
            Err(syntax_error(&pointer, message))
        }
    }
}

/// Returns the elements of a list. Any other value has none.
fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn deserialize<T: DeserializeOwned>(value: &Value, pointer: &Pointer) -> Result<T, DocumentError> {
    document::deserialize(value, pointer, SYNTAX)
}

fn syntax_error(pointer: &Pointer, message: impl Into<String>) -> DocumentError {
    DocumentError::new(pointer, SYNTAX, message)
}
