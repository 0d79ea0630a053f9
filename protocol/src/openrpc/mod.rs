//! The OpenRPC document, generated from `api`.

mod markdown;

pub use markdown::reference;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::api::{self, Method, Subscription};
use crate::error::{Code, ErrorData};

const SCHEMAS: &str = "/components/schemas";

/// The errors that any method can give.
const COMMON_ERRORS: [Code; 6] = [
    Code::SchemaViolation,
    Code::KeyExpired,
    Code::KeyRevoked,
    Code::Forbidden,
    Code::RateLimit,
    Code::Internal,
];

pub fn document() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.definitions_path = SCHEMAS.into();
        settings.meta_schema = None;
    });
    let mut describer = Describer {
        generator: settings.into_generator(),
        methods: Vec::new(),
    };
    api::visit_all(&mut describer);
    let notifications = json!([
        describer.notification::<api::Closed>(api::CLOSED, "server", "Ends a subscription."),
        describer.notification::<api::Cancel>(
            api::CANCEL,
            "client",
            "Ends a subscription early. It gets no answer and no `subscription/closed`.",
        ),
    ]);
    let error_data = describer.generator.subschema_for::<ErrorData>();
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
        "servers": [{"name": "default", "url": format!("ws://127.0.0.1:8080{}", api::SOCKET_PATH)}],
        "methods": describer.methods,
        "x-notifications": notifications,
        "x-error-data": error_data,
        "components": {
            "errors": errors.collect::<Map<_, _>>(),
            "schemas": describer.generator.take_definitions(true),
        },
    })
}

struct Describer {
    generator: SchemaGenerator,
    methods: Vec<Value>,
}

impl Describer {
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
        })
    }

    fn notification<P: JsonSchema>(&mut self, name: &str, sender: &str, summary: &str) -> Value {
        let params = self.generator.subschema_for::<P>();
        json!({"name": name, "sender": sender, "summary": summary, "params": params})
    }

    /// OpenRPC lists a method's parameters one by one, and not as one object.
    fn params<P: JsonSchema>(&mut self) -> Vec<Value> {
        let object = P::json_schema(&mut self.generator).to_value();
        let required = object["required"].as_array().cloned().unwrap_or_default();
        let describe = |(name, schema): (&String, &Value)| json!({"name": name, "required": required.contains(&json!(name)), "schema": schema});
        let mut params: Vec<_> = members(&object["properties"]).map(describe).collect();
        params.sort_by_key(|param| param["required"] != true);
        params
    }
}

impl api::Visitor for Describer {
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

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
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
