//! Renders the OpenRPC document as the API reference in `docs/reference/`.

use serde_json::Value;

use super::{COMMON_ERRORS, entries};

const INTRODUCTION: &str = "# API reference

Generated from [`openrpc.json`](../../openrpc.json); do not edit.
[Wire protocol](../integrations.md#wire-protocol) says how to connect.
A `?` marks a field that may be absent. An example follows each table of parameters, and
`openrpc.json` also has its result.
";

/// Returns the API reference, in Markdown.
pub fn reference(document: &Value) -> String {
    let mut page = vec![INTRODUCTION.to_owned(), "## Methods\n".into()];
    page.extend(items_of(&document["methods"]).map(render_method));
    page.push("## Notifications\n".into());
    page.extend(items_of(&document["x-notifications"]).map(render_notification));
    page.push(render_errors(&document["components"]["errors"]));
    page.push("## Types\n".into());
    page.extend(
        entries(&document["components"]["schemas"]).map(|(name, schema)| {
            format!(
                "### {name}\n\n{}{}",
                render_paragraph(&schema["description"]),
                render_definition(schema)
            )
        }),
    );
    page.join("\n")
}

fn render_method(method: &Value) -> String {
    let scope = method["x-scope"]
        .as_str()
        .map_or("any key".into(), |scope| format!("`{scope}`"));
    let mut facts = vec![
        format!("- Scope: {scope}"),
        format!("- Result: {}", type_name(&method["result"]["schema"])),
    ];
    if let Some(event) = method.get("x-event") {
        facts.push(format!(
            "- Params of each `event`: {}",
            type_name(&event["params"])
        ));
    }
    let errors = items_of(&method["errors"]).map(|error| referenced_name(&error["$ref"]));
    let errors = errors.filter(|error| !COMMON_ERRORS.iter().any(|code| code.name() == *error));
    let errors = errors.map(|error| format!("`{error}`")).collect::<Vec<_>>();
    if !errors.is_empty() {
        facts.push(format!("- Errors: {}", errors.join(", ")));
    }
    let params = items_of(&method["params"]).map(|param| {
        render_row(
            text_of(&param["name"]),
            param["required"] == true,
            &param["schema"],
        )
    });
    let name = text_of(&method["name"]);
    let summary = render_paragraph(&method["summary"]);
    let params = render_table("Parameter", params.collect());
    let example = items_of(&method["examples"][0]["params"]);
    let example =
        Value::from_iter(example.map(|param| (text_of(&param["name"]), param["value"].clone())));
    let params = if params.is_empty() {
        params
    } else {
        format!("{params}\n```json\n{example}\n```\n")
    };
    let gap = if params.is_empty() { "" } else { "\n" };
    format!(
        "### `{name}`\n\n{summary}{}\n{gap}{params}",
        facts.join("\n")
    )
}

fn render_notification(notification: &Value) -> String {
    format!(
        "### `{}`\n\n{}Sent by the {}, with {} as its params.\n",
        text_of(&notification["name"]),
        render_paragraph(&notification["summary"]),
        text_of(&notification["sender"]),
        type_name(&notification["params"]),
    )
}

fn render_errors(errors: &Value) -> String {
    let common = COMMON_ERRORS
        .map(|code| format!("`{}`", code.name()))
        .join(", ");
    let rows = entries(errors).map(|(name, error)| {
        format!(
            "| `{name}` | {} | {} |\n",
            error["code"],
            text_of(&error["message"])
        )
    });
    format!(
        "## Errors\n\nAny method can return {common}.\n\n\
         | `data.code` | `code` | Meaning |\n| --- | --- | --- |\n{}",
        rows.collect::<String>()
    )
}

fn render_definition(schema: &Value) -> String {
    let is_required = |name: &str| items_of(&schema["required"]).any(|required| required == name);
    let rows = entries(&schema["properties"])
        .map(|(name, field)| render_row(name, is_required(name), field));
    let mut parts = vec![render_table("Field", rows.collect())];
    if items_of(&schema["oneOf"]).any(|variant| variant.get("properties").is_some()) {
        parts.push("One of:\n".into());
        parts.extend(items_of(&schema["oneOf"]).map(render_definition));
    }
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() {
        type_name(schema) + "\n"
    } else {
        parts.join("\n")
    }
}

fn render_table(header: &str, rows: String) -> String {
    if rows.is_empty() {
        return rows;
    }
    format!("| {header} | Type | Notes |\n| --- | --- | --- |\n{rows}")
}

fn render_row(name: &str, required: bool, schema: &Value) -> String {
    let notes = text_of(&schema["description"]).replace('\n', " ");
    format!(
        "| `{name}{}` | {} | {notes} |\n",
        if required { "" } else { "?" },
        type_name(schema)
    )
}

fn type_name(schema: &Value) -> String {
    let join_alternatives = |names: Vec<String>| {
        names
            .into_iter()
            .filter(|name| name != "null")
            .collect::<Vec<_>>()
            .join(" or ")
    };
    let variants = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .find_map(|key| schema.get(key));
    if let Some(reference) = schema.get("$ref") {
        let name = referenced_name(reference);
        format!("[{name}](#{})", name.to_lowercase())
    } else if let Some(variants) = variants {
        join_alternatives(items_of(variants).map(type_name).collect())
    } else if let Some(value) = schema.get("const") {
        format!("`{value}`")
    } else if let Some(values) = schema.get("enum") {
        join_alternatives(items_of(values).map(|value| format!("`{value}`")).collect())
    } else if let Some(items) = schema.get("items") {
        format!("array of {}", type_name(items))
    } else if let Some(values) = schema
        .get("additionalProperties")
        .filter(|value| value.is_object())
    {
        format!("map to {}", type_name(values))
    } else {
        match &schema["type"] {
            Value::String(name) => name.clone(),
            Value::Array(names) => {
                join_alternatives(names.iter().map(|name| text_of(name).into()).collect())
            }
            _ => "any JSON".into(),
        }
    }
}

fn render_paragraph(value: &Value) -> String {
    value
        .as_str()
        .map(|text| format!("{text}\n\n"))
        .unwrap_or_default()
}

fn referenced_name(reference: &Value) -> &str {
    text_of(reference).rsplit('/').next().unwrap_or_default()
}

fn items_of(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
