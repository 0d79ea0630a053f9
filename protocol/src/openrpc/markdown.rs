//! The API reference in `docs/reference/`, written from the OpenRPC document.

use serde_json::Value;

use super::{COMMON_ERRORS, members};

const OPENING: &str = "# API reference

Generated from [`openrpc.json`](../../openrpc.json); do not edit. [Wire](../integrations.md#wire-protocol) says how to connect.
A `?` marks a member that may be absent.
";

pub fn reference(document: &Value) -> String {
    let mut page = vec![OPENING.to_owned(), "## Methods\n".into()];
    page.extend(list(&document["methods"]).map(method));
    page.push("## Notifications\n".into());
    page.extend(list(&document["x-notifications"]).map(notification));
    page.push(errors(&document["components"]["errors"]));
    page.push("## Types\n".into());
    page.extend(
        members(&document["components"]["schemas"]).map(|(name, schema)| {
            format!(
                "### {name}\n\n{}{}",
                paragraph(&schema["description"]),
                definition(schema)
            )
        }),
    );
    page.join("\n")
}

fn method(method: &Value) -> String {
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
    let errors = list(&method["errors"]).map(|error| last_part(&error["$ref"]));
    let errors = errors.filter(|error| !COMMON_ERRORS.iter().any(|code| code.name() == *error));
    let errors = errors.map(|error| format!("`{error}`")).collect::<Vec<_>>();
    if !errors.is_empty() {
        facts.push(format!("- Errors: {}", errors.join(", ")));
    }
    let params = list(&method["params"]).map(|param| {
        row(
            text(&param["name"]),
            param["required"] == true,
            &param["schema"],
        )
    });
    let (name, summary) = (text(&method["name"]), paragraph(&method["summary"]));
    let params = table("Parameter", params.collect());
    let gap = if params.is_empty() { "" } else { "\n" };
    format!(
        "### `{name}`\n\n{summary}{}\n{gap}{params}",
        facts.join("\n")
    )
}

fn notification(notification: &Value) -> String {
    format!(
        "### `{}`\n\n{}Sent by the {}, with {} as its params.\n",
        text(&notification["name"]),
        paragraph(&notification["summary"]),
        text(&notification["sender"]),
        type_name(&notification["params"]),
    )
}

fn errors(errors: &Value) -> String {
    let common = COMMON_ERRORS
        .map(|code| format!("`{}`", code.name()))
        .join(", ");
    let rows = members(errors).map(|(name, error)| {
        format!(
            "| `{name}` | {} | {} |\n",
            error["code"],
            text(&error["message"])
        )
    });
    format!(
        "## Errors\n\nAny method can give {common}.\n\n\
         | `data.code` | `code` | Meaning |\n| --- | --- | --- |\n{}",
        rows.collect::<String>()
    )
}

fn definition(schema: &Value) -> String {
    let is_required = |name: &str| list(&schema["required"]).any(|required| required == name);
    let rows =
        members(&schema["properties"]).map(|(name, member)| row(name, is_required(name), member));
    let mut parts = vec![table("Member", rows.collect())];
    if list(&schema["oneOf"]).any(|variant| variant.get("properties").is_some()) {
        parts.push("One of:\n".into());
        parts.extend(list(&schema["oneOf"]).map(definition));
    }
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() {
        type_name(schema) + "\n"
    } else {
        parts.join("\n")
    }
}

fn table(header: &str, rows: String) -> String {
    match rows.is_empty() {
        true => rows,
        false => format!("| {header} | Type | Notes |\n| --- | --- | --- |\n{rows}"),
    }
}

fn row(name: &str, required: bool, schema: &Value) -> String {
    let notes = text(&schema["description"]).replace('\n', " ");
    format!(
        "| `{name}{}` | {} | {notes} |\n",
        if required { "" } else { "?" },
        type_name(schema)
    )
}

fn type_name(schema: &Value) -> String {
    let either = |names: Vec<String>| {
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
        let name = last_part(reference);
        format!("[{name}](#{})", name.to_lowercase())
    } else if let Some(variants) = variants {
        either(list(variants).map(type_name).collect())
    } else if let Some(value) = schema.get("const") {
        format!("`{value}`")
    } else if let Some(values) = schema.get("enum") {
        either(list(values).map(|value| format!("`{value}`")).collect())
    } else if let Some(items) = schema.get("items") {
        format!("array of {}", type_name(items))
    } else if let Some(values) = schema.get("additionalProperties").filter(|v| v.is_object()) {
        format!("map to {}", type_name(values))
    } else {
        match &schema["type"] {
            Value::String(name) => name.clone(),
            Value::Array(names) => either(names.iter().map(|name| text(name).into()).collect()),
            _ => "any JSON".into(),
        }
    }
}

fn paragraph(value: &Value) -> String {
    value
        .as_str()
        .map(|text| format!("{text}\n\n"))
        .unwrap_or_default()
}

fn last_part(reference: &Value) -> &str {
    text(reference).rsplit('/').next().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
