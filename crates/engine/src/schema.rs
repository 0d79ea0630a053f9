//! JSON Schemas of the files that people write, for their editors.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{RuntimePlan, UniformPlan};

use crate::short::syntax;

pub const NAMES: [&str; 4] = ["short", "graph", "plan", "uniform-plan"];

pub fn named(name: &str) -> Option<Value> {
    let all = [
        of::<syntax::File>,
        of::<Graph>,
        of::<RuntimePlan>,
        of::<UniformPlan>,
    ];
    NAMES
        .iter()
        .zip(all)
        .find(|(known, _)| **known == name)
        .map(|(_, schema)| schema())
}

fn of<T: JsonSchema>() -> Value {
    SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}
