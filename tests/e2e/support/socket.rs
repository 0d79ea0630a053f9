//! The tests' JSON-RPC client. It validates every frame that it receives against `openrpc.json`,
//! and shares no code with the product's client.

use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::*;

/// The longest wait for a frame. It is long enough for the run image to be built.
const READ_TIMEOUT: Duration = Duration::from_secs(600);

pub static OPENRPC: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../openrpc.json")).unwrap());

#[track_caller]
fn assert_matches_schema(schema: &Value, value: &Value) {
    static VALIDATORS: LazyLock<Mutex<HashMap<String, jsonschema::Validator>>> =
        LazyLock::new(Mutex::default);
    let validation = {
        let mut validators = VALIDATORS.lock().unwrap();
        let validator = validators.entry(schema.to_string()).or_insert_with(|| {
            jsonschema::draft7::new(
                &json!({"allOf": [schema], "components": OPENRPC["components"]}),
            )
            .unwrap()
        });
        validator.validate(value).map_err(|error| error.to_string())
    };
    assert_eq!(validation, Ok(()), "{value} breaks {schema}");
}

fn find_by_name<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("openrpc.json does not have {name}"))
}

pub struct Socket {
    socket: WebSocket<TcpStream>,
    /// The method that was called last. It determines the schema of events.
    method: String,
}

impl Socket {
    /// Opens a WebSocket. A refusal gives the HTTP status and the error code.
    pub fn open(origin: &str, headers: &[(&'static str, &str)]) -> Result<Self, (u16, String)> {
        let address = origin.trim_start_matches("http://");
        Self::open_url(&format!("ws://{address}/native-v2/oecp"), headers)
    }

    pub fn open_url(url: &str, headers: &[(&'static str, &str)]) -> Result<Self, (u16, String)> {
        let mut request = url.into_client_request().unwrap();
        let address = request.uri().authority().unwrap().to_string();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Self {
                socket,
                method: String::new(),
            }),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                let body: Value =
                    serde_json::from_slice(response.body().as_deref().unwrap()).unwrap();
                Err((
                    response.status().as_u16(),
                    body["code"].as_str().unwrap().into(),
                ))
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub fn send(&mut self, text: impl ToString) {
        self.socket.send(Message::text(text.to_string())).unwrap();
    }

    /// Returns the next frame, or `None` once the target has closed the socket.
    pub fn receive(&mut self) -> Option<Value> {
        match self.socket.read() {
            Ok(Message::Text(text)) => Some(serde_json::from_str(&text).unwrap()),
            Err(tungstenite::Error::Io(error))
                if error.kind() == std::io::ErrorKind::WouldBlock =>
            {
                panic!("no frame came")
            }
            _ => None,
        }
    }

    /// Calls a method, and returns its result or its error object.
    pub fn try_call(&mut self, method: &str, params: &Value) -> Result<Value, Value> {
        self.method = method.into();
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let answer = self.receive().unwrap();
        let specification = find_by_name(&OPENRPC["methods"], method);
        if let Some(error) = answer.get("error") {
            assert_matches_schema(&OPENRPC["x-error-data"], &error["data"]);
            let code = error["data"]["code"].as_str().unwrap();
            assert_contains(&specification["errors"], &format!("/{code}\""));
            assert_eq!(error["code"], OPENRPC["components"]["errors"][code]["code"]);
            return Err(error.clone());
        }
        for (name, value) in params.as_object().unwrap() {
            assert_matches_schema(
                &find_by_name(&specification["params"], name)["schema"],
                value,
            );
        }
        assert_matches_schema(&specification["result"]["schema"], &answer["result"]);
        Ok(answer["result"].clone())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: &Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    /// Asserts that a call fails, and returns the error's code and message.
    #[track_caller]
    pub fn refusal(&mut self, method: &str, params: &Value) -> (String, String) {
        let error = self.try_call(method, params).unwrap_err();
        (
            error["data"]["code"].as_str().unwrap().into(),
            error["message"].as_str().unwrap().into(),
        )
    }

    /// Asserts that a call fails with `code`, and that the error's message contains `part`.
    #[track_caller]
    pub fn assert_refused(&mut self, method: &str, params: &Value, code: &str, part: &str) {
        let refusal = self.refusal(method, params);
        assert_eq!(refusal.0, code, "{}", refusal.1);
        assert_contains(refusal.1, part);
    }

    /// Opens a subscription. Iterate over the socket to read its events.
    pub fn subscribe(mut self, method: &str, params: &Value) -> Self {
        self.call(method, params);
        self
    }

    /// Reads events up to the first log record that starts with `prefix`, and returns its message.
    pub fn until_prefix(&mut self, prefix: &str) -> String {
        let mut messages =
            self.map(|event| event["record"]["message"].as_str().unwrap().to_owned());
        messages
            .find(|message| message.starts_with(prefix))
            .unwrap_or_else(|| panic!("no record began {prefix:?}"))
    }

    /// Reads events up to the first log record with exactly this message, and returns its event.
    pub fn until(&mut self, message: &str) -> Value {
        self.find(|event| event["record"]["message"] == message)
            .unwrap_or_else(|| panic!("no record said {message:?}"))
    }
}

/// Yields the events of the subscription that was opened last.
impl Iterator for Socket {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let mut frame = self
            .receive()
            .expect("the socket closed before the subscription did");
        if frame["method"] == "event" {
            assert_matches_schema(
                &find_by_name(&OPENRPC["methods"], &self.method)["x-event"]["params"],
                &frame["params"],
            );
            return Some(frame["params"].take());
        }
        assert_matches_schema(
            &find_by_name(
                &OPENRPC["x-notifications"],
                frame["method"].as_str().unwrap(),
            )["params"],
            &frame["params"],
        );
        assert_eq!(frame["params"]["reason"], "done");
        None
    }
}
