//! Generates the OpenRPC document from the methods that `api` declares.

mod markdown;

pub use markdown::reference;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::api::{self, Method, Subscription};
use crate::error::{Code, ErrorData};

/// The params and the result of one call of each method. `tests/api` makes these calls.
const EXAMPLES: &str = include_str!("examples.json");
const SCHEMAS_PATH: &str = "/components/schemas";

/// The errors that any method can return.
const COMMON_ERRORS: [Code; 6] = [
    Code::SchemaViolation,
    Code::KeyExpired,
    Code::KeyRevoked,
    Code::Forbidden,
    Code::RateLimit,
    Code::Internal,
];

/// Returns the contents of `openrpc.json`.
pub fn document() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.definitions_path = SCHEMAS_PATH.into();
        settings.meta_schema = None;
    });
    let mut builder = DocumentBuilder {
        generator: settings.into_generator(),
        methods: Vec::new(),
        examples: serde_json::from_str(EXAMPLES).expect("the examples are valid JSON"),
    };
    api::visit_all(&mut builder);
    let notifications = json!([
        builder.notification::<api::Closed>(api::CLOSED, "server", "Ends a subscription."),
        builder.notification::<api::Cancel>(
            api::CANCEL,
            "client",
            "Ends a subscription early. It gets no response and no `subscription/closed`.",
        ),
    ]);
    let error_data = builder.generator.subschema_for::<ErrorData>();
    let errors = Code::ALL.iter().map(|code| {
        let data = json!({"code": code});
        let error = json!({"code": code.rpc_code(), "message": code.meaning(), "data": data});
        (code.name().to_owned(), error)
    });
    json!({
        "openrpc": "1.3.2",
        "info": {
            "title": "Zeroshot target",
            "version": env!("CARGO_PKG_VERSION"),
            "license": {"name": "MIT"},
        },
        "servers": [
            {"name": "default", "url": format!("ws://127.0.0.1:8080{}", api::SOCKET_PATH)},
            {"name": "http", "url": format!("http://127.0.0.1:8080{}", api::HTTP_PATH)},
        ],
        "methods": builder.methods,
        "x-notifications": notifications,
        "x-error-data": error_data,
        "components": {
            "errors": errors.collect::<Map<_, _>>(),
            "schemas": builder.generator.take_definitions(true),
        },
    })
}

/// Collects the description of each method, and the schemas that the descriptions refer to.
struct DocumentBuilder {
    generator: SchemaGenerator,
    methods: Vec<Value>,
    examples: Value,
}

impl DocumentBuilder {
    fn method<M: Method>(&mut self) -> Value {
        let errors = M::ERRORS.iter().chain(&COMMON_ERRORS);
        let errors =
            errors.map(|code| json!({"$ref": format!("#/components/errors/{}", code.name())}));
        json!({
            "name": M::NAME,
            "summary": M::SUMMARY.trim(),
            "x-scope": M::SCOPE,
            "paramStructure": "by-name",
            "params": self.params::<M::Params>(),
            "result": {"name": "result", "schema": self.generator.subschema_for::<M::Result>()},
            "errors": errors.collect::<Vec<_>>(),
            "examples": [self.example(M::NAME)],
        })
    }

    fn example(&self, method: &str) -> Value {
        let example = &self.examples[method];
        let named = |(name, value)| json!({"name": name, "value": value});
        json!({
            "name": method,
            "params": Vec::from_iter(entries(&example["params"]).map(named)),
            "result": {"name": "result", "value": example["result"]},
        })
    }

    fn notification<P: JsonSchema>(&mut self, name: &str, sender: &str, summary: &str) -> Value {
        let params = self.generator.subschema_for::<P>();
        json!({"name": name, "sender": sender, "summary": summary, "params": params})
    }

    /// Describes a method's parameters. OpenRPC lists them one by one, and not as one object.
    fn params<P: JsonSchema>(&mut self) -> Vec<Value> {
        let object = P::json_schema(&mut self.generator).to_value();
        let required = object["required"].as_array().cloned().unwrap_or_default();
        let mut params = Vec::new();
        for (name, schema) in entries(&object["properties"]) {
            let is_required = required.contains(&json!(name));
            params.push(json!({"name": name, "required": is_required, "schema": schema}));
        }
        params.sort_by_key(|param| param["required"] != true);
        params
    }
}

impl api::Visitor for DocumentBuilder {
    fn call<M: Method>(&mut self) {
        let method = self.method::<M>();
        self.methods.push(method);
    }

    fn subscription<S: Subscription>(&mut self) {
        let mut method = self.method::<S>();
        method["x-event"] = self.notification::<S::Event>(api::EVENT, "server", "One event.");
        self.methods.push(method);
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{env, fs};

    fn assert_current(file: &str, generated: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file);
        if env::var_os("UPDATE_GENERATED").is_some() {
            fs::write(&path, generated).unwrap();
        }
        assert!(
            fs::read_to_string(&path).is_ok_and(|committed| committed == generated),
            "{file} is stale: run `UPDATE_GENERATED=1 cargo test -p zeroshot-protocol`"
        );
    }

    #[test]
    fn the_committed_document_and_reference_are_current() {
        let document = super::document();
        assert_current("openrpc.json", &format!("{document:#}\n"));
        assert_current("docs/reference/api.md", &super::reference(&document));
    }
}
