//! Declares the fields of the run's state, and decides which of them a step may read.

use std::collections::{BTreeMap, BTreeSet};

use zeroshot_protocol::graph::{DataSource, Field, InputBinding, Type};
use zeroshot_protocol::json;
use zeroshot_protocol::text::Name;

use super::SYNTAX;
use super::build::{self, name, path};
use super::compiler::Compiler;
use super::items::{Item, ItemKind};
use super::scope::Scope;
use crate::document::{DocumentError, Pointer};
use crate::value::default_value;

/// The outputs of the agent that has `summary: true`.
pub const SUMMARY_FIELDS: [&str; 2] = ["title", "description"];

/// The limit on the number of steps times the size of the state's type. Any step may be given all
/// of the state, so the graph can grow as that product.
const MAX_STEPS_TIMES_DATA_BYTES: usize = 16 << 20;
/// How many more copies of the state's type every graph has, in its input and its groups.
const EXTRA_DATA_COPIES: usize = 16;
/// What a record counts for in addition to its JSON, because it takes far more memory than a field.
const RECORD_BYTES: usize = 256;
/// What the feedback field of one check counts for.
const FEEDBACK_BYTES: usize = 64;

impl Compiler {
    /// Declares the input and all outputs. This comes before any step is compiled, because a step
    /// in a loop may read what a later step wrote in the previous round.
    pub fn declare_data(&mut self, items: &[Item]) -> Result<(), DocumentError> {
        let all_items: Vec<_> = items.iter().flat_map(Item::walk).collect();
        self.declare_inputs(&all_items);
        self.declare_outputs(&Vec::from_iter(items), false);
        self.check_data_size(&all_items)
    }

    fn declare_inputs(&mut self, all_items: &[&Item]) {
        for (field, declared) in self.input.clone() {
            let is_bound_of = |item: &&Item| match &item.kind {
                ItemKind::Loop(loop_item) => loop_item
                    .rounds_from
                    .as_ref()
                    .is_some_and(|path| path[0] == field),
                _ => false,
            };
            if declared.required || default_value(&declared.r#type).is_some() {
                self.declare_field(&field, &declared.r#type, &Pointer::root());
                self.readable_inputs.insert(field);
            } else if !all_items.iter().any(is_bound_of) {
                let message = format!(
                    "`{field}?` has no empty value, so no step could be given it; make it \
                     required, or an optional field of a record"
                );
                self.error(&Pointer::root().join("input"), SYNTAX, message);
            }
        }
    }

    fn declare_outputs(&mut self, items: &[&Item], is_in_each: bool) {
        for item in items {
            let mut outputs = BTreeMap::new();
            if let Some(work) = item.work() {
                outputs = work.output.clone();
                if self.has_delivery && work.keys.summary {
                    self.has_summary = true;
                    outputs.extend(SUMMARY_FIELDS.map(|field| (name(field), Type::String {})));
                }
            }
            if let ItemKind::Each(each) = &item.kind {
                // The output of an `each` is a record with a list for each output of its steps.
                let collected = each.collected_outputs();
                if !collected.is_empty() {
                    let lists = collected
                        .into_iter()
                        .map(|(field, element)| (field.clone(), build::array_of(element.clone())));
                    outputs.insert(item.name.clone(), Type::record(lists));
                }
            }
            for (field, r#type) in outputs {
                if self.input.contains_key(&field) || field.as_str() == "item" {
                    let message =
                        format!("`{field}` is taken, by the run's input or an `each`; rename one");
                    self.error(&item.pointer, "duplicate-name", message);
                }
                self.declare_field(&field, &r#type, &item.pointer);
                if !is_in_each {
                    self.all_outputs.insert(field);
                }
            }
            let is_each = matches!(item.kind, ItemKind::Each(_));
            self.declare_outputs(&item.children(), is_in_each || is_each);
        }
    }

    fn check_data_size(&self, all_items: &[&Item]) -> Result<(), DocumentError> {
        let state_json = json::to_string(&self.state.fields);
        let records = state_json.matches(r#""kind":"record""#).count();
        let checks = all_items.iter().filter(|item| item.is_check()).count();
        let data_bytes = state_json.len() + RECORD_BYTES * records + FEEDBACK_BYTES * checks;
        if (all_items.len() + EXTRA_DATA_COPIES) * data_bytes > MAX_STEPS_TIMES_DATA_BYTES {
            let message = "the file has too many steps for so many inputs, outputs and checks; \
                           split it, or use `each`";
            return Err(DocumentError::new(
                &Pointer::root().join("steps"),
                "ceiling",
                message,
            ));
        }
        Ok(())
    }

    /// Adds a required field to the state. If the field exists, it must have the same type.
    pub fn declare_field(&mut self, field: &Name, r#type: &Type, pointer: &Pointer) {
        let new = Field {
            r#type: r#type.clone(),
            required: true,
        };
        let existing = self
            .state
            .fields
            .entry(field.clone())
            .or_insert_with(|| new.clone());
        if *existing != new {
            let message = format!(
                "`{field}` is {type} here, and {} elsewhere; rename one",
                existing.r#type
            );
            self.error(pointer, "type-mismatch", message);
        }
    }

    /// Returns the type of a field of the state. An unknown field has already been reported, and
    /// is treated as a string.
    pub fn field_type(&self, field: &Name) -> Type {
        let declared = self.state.fields.get(field);
        declared.map_or(Type::String {}, |declared| declared.r#type.clone())
    }

    /// Sets the fields of the run's result from the file's `result` key.
    pub fn set_result_fields(&mut self, fields: &[Name]) {
        let at_end = Scope {
            outputs: self.all_outputs.clone(),
            ..Scope::default()
        };
        self.result_fields = self.keep_readable(fields, &Pointer::root().join("result"), &at_end);
    }

    /// Returns the `fields` that can be read in `scope`, and reports an error for each other one.
    pub fn keep_readable(
        &mut self,
        fields: &[Name],
        pointer: &Pointer,
        scope: &Scope,
    ) -> BTreeSet<Name> {
        fields
            .iter()
            .filter(|field| self.check_readable(field, pointer, scope))
            .cloned()
            .collect()
    }

    /// Returns whether `field` can be read in `scope`, and reports an error if it cannot.
    pub fn check_readable(&mut self, field: &Name, pointer: &Pointer, scope: &Scope) -> bool {
        let mut readable = vec![&self.readable_inputs, &scope.outputs, &scope.feedback];
        if scope.is_in_loop {
            readable.push(&self.all_outputs);
        }
        if readable.iter().any(|fields| fields.contains(field)) {
            return true;
        }
        let hint = self.hint(field, readable.into_iter().flatten());
        let message =
            format!("`{field}` is not an input, nor an output that can be read here{hint}");
        self.error(pointer, "unknown-path", message);
        false
    }

    /// Returns the type and the bindings of a node's input that has these fields of the state.
    /// Inside an `each`, the input also has the current `item`.
    pub fn build_input(&self, reads: &BTreeSet<Name>, scope: &Scope) -> (Type, Vec<InputBinding>) {
        let mut fields = BTreeMap::new();
        let mut bindings = Vec::new();
        for field in reads {
            fields.insert(field.clone(), self.field_type(field));
            bindings.push(build::input_binding(
                DataSource::State,
                path([field]),
                field,
            ));
        }
        if let Some(each) = &scope.each {
            let item = name("item");
            let mut item_fields = Vec::new();
            for (field, declared) in &each.item_fields {
                item_fields.push((field.clone(), declared.r#type.clone()));
                bindings.push(build::input_binding(
                    DataSource::Item,
                    path([&item, field]),
                    field,
                ));
            }
            fields.insert(item, Type::record(item_fields));
        }
        (build::record_or_null(fields), bindings)
    }
}
