//! Finds the rule of a SARIF result, and with it the text of the result's message.

use regex::Captures;
use serde_json::Value;

use super::{elements, index};
use crate::pattern::{Pattern, pattern};

pub struct Rule<'a> {
    id: Option<&'a str>,
    /// The rule's entry in `component`, or null if it has none.
    descriptor: &'a Value,
    /// The tool's driver, or the extension that has the rule.
    component: &'a Value,
}

impl<'a> Rule<'a> {
    pub fn of(run: &'a Value, result: &'a Value) -> Self {
        let reference = &result["rule"];
        let tool = &run["tool"];
        let component = find(&tool["extensions"], &reference["toolComponent"]);
        let component = component.unwrap_or(&tool["driver"]);
        let rules = &component["rules"];
        let id = result["ruleId"].as_str().or(reference["id"].as_str());
        // An id such as `R1/variant` belongs to the rule `R1`.
        let parent_id = id.and_then(|id| Some(id.rsplit_once('/')?.0));
        let with_id = |id: Option<&str>| {
            let id = id?;
            elements(rules).find(|rule| rule["id"] == id)
        };
        let descriptor = index(&result["ruleIndex"])
            .and_then(|index| rules.get(index))
            .or_else(|| find(rules, reference))
            .or_else(|| with_id(id))
            .or_else(|| with_id(parent_id))
            .unwrap_or(&Value::Null);
        Self {
            id: id.or(descriptor["id"].as_str()),
            descriptor,
            component,
        }
    }

    pub fn default_level(&self) -> Option<&'a str> {
        self.descriptor["defaultConfiguration"]["level"].as_str()
    }

    /// Returns the rule's id, followed by the text of a result's message.
    pub fn describe(&self, message: &Value) -> String {
        let text = match message["text"].as_str() {
            Some(text) if message["arguments"].is_null() => text.into(),
            text => match text.or_else(|| self.template(message)) {
                Some(template) => fill_in(template, &message["arguments"]),
                None => message.to_string(),
            },
        };
        format!("{} {text}", self.id.unwrap_or_default())
            .trim()
            .into()
    }

    fn template(&self, message: &Value) -> Option<&'a str> {
        let id = message["id"].as_str()?;
        let own = self.descriptor["messageStrings"][id]["text"].as_str();
        own.or(self.component["globalMessageStrings"][id]["text"].as_str())
    }
}

/// Returns the item of `list` that a reference names by its index or its GUID.
fn find<'a>(list: &'a Value, reference: &Value) -> Option<&'a Value> {
    if let Some(index) = index(&reference["index"]) {
        return list.get(index);
    }
    let guid = reference["guid"].as_str()?;
    elements(list).find(|item| item["guid"] == guid)
}

/// Replaces placeholders such as `{0}`. A doubled brace stands for a single one.
fn fill_in(template: &str, arguments: &Value) -> String {
    static PLACEHOLDER: Pattern = pattern!(r"\{\{|\}\}|\{([0-9]+)\}");
    let replace = |found: &Captures| match found.get(1) {
        None => found[0][1..].to_owned(),
        Some(number) => {
            let argument = number.as_str().parse::<usize>().ok();
            let argument = argument.and_then(|index| arguments[index].as_str());
            argument.unwrap_or(&found[0]).to_owned()
        }
    };
    PLACEHOLDER.replace_all(template, replace).into_owned()
}
