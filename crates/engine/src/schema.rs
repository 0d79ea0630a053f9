//! JSON Schemas of the files that users write, for completion and validation in editors.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{RuntimePlan, UniformPlan};

use crate::short::syntax;

/// The names that [`named`] accepts.
pub const NAMES: [&str; 4] = ["short", "graph", "plan", "uniform-plan"];

/// Returns the schema with this name, or `None` if the name is not in [`NAMES`].
pub fn named(name: &str) -> Option<Value> {
    match name {
        "short" => Some(schema_for::<syntax::File>()),
        "graph" => Some(schema_for::<Graph>()),
        "plan" => Some(schema_for::<RuntimePlan>()),
        "uniform-plan" => Some(schema_for::<UniformPlan>()),
        _ => None,
    }
}

fn schema_for<T: JsonSchema>() -> Value {
    SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}
