//! A JSON-RPC client of the tests' own. It holds every frame that it receives to `openrpc.json`.

use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::*;

/// Long enough for the run image to be built.
const TIMEOUT: Duration = Duration::from_secs(600);

pub static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../openrpc.json")).unwrap());

#[track_caller]
fn assert_fits(schema: &Value, value: &Value) {
    static VALIDATORS: LazyLock<Mutex<HashMap<String, jsonschema::Validator>>> =
        LazyLock::new(Mutex::default);
    let verdict = {
        let mut validators = VALIDATORS.lock().unwrap();
        let validator = validators.entry(schema.to_string()).or_insert_with(|| {
            jsonschema::draft7::new(
                &json!({"allOf": [schema], "components": DOCUMENT["components"]}),
            )
            .unwrap()
        });
        validator.validate(value).map_err(|fault| fault.to_string())
    };
    assert_eq!(verdict, Ok(()), "{value} breaks {schema}");
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("openrpc.json does not have {name}"))
}

pub struct Socket {
    socket: WebSocket<TcpStream>,
    /// The method last called.
    method: String,
}

impl Socket {
    /// On a refusal, the HTTP status and the error's code.
    pub fn open(origin: &str, headers: &[(&'static str, &str)]) -> Result<Self, (u16, String)> {
        let address = origin.trim_start_matches("http://");
        let mut request = format!("ws://{address}/native-v2/oecp")
            .into_client_request()
            .unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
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

    /// `None` once the target has closed the socket.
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

    /// The result, or the error object.
    pub fn try_call(&mut self, method: &str, params: &Value) -> Result<Value, Value> {
        self.method = method.into();
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let (answer, described) = (self.receive().unwrap(), named(&DOCUMENT["methods"], method));
        if let Some(error) = answer.get("error") {
            assert_fits(&DOCUMENT["x-error-data"], &error["data"]);
            let code = error["data"]["code"].as_str().unwrap();
            assert_has(&described["errors"], &format!("/{code}\""));
            assert_eq!(
                error["code"],
                DOCUMENT["components"]["errors"][code]["code"]
            );
            return Err(error.clone());
        }
        for (name, value) in params.as_object().unwrap() {
            assert_fits(&named(&described["params"], name)["schema"], value);
        }
        assert_fits(&described["result"]["schema"], &answer["result"]);
        Ok(answer["result"].clone())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: &Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    /// The code and message of a call that must fail.
    #[track_caller]
    pub fn refusal(&mut self, method: &str, params: &Value) -> (String, String) {
        let error = self.try_call(method, params).unwrap_err();
        (
            error["data"]["code"].as_str().unwrap().into(),
            error["message"].as_str().unwrap().into(),
        )
    }

    /// Sees that a call fails with this code, and with this in its message.
    #[track_caller]
    pub fn refuses(&mut self, method: &str, params: &Value, code: &str, part: &str) {
        let refusal = self.refusal(method, params);
        assert_eq!(refusal.0, code, "{}", refusal.1);
        assert_has(refusal.1, part);
    }

    pub fn subscribe(mut self, method: &str, params: &Value) -> Self {
        self.call(method, params);
        self
    }

    /// Reads events up to the first log record that starts so, and returns its message.
    pub fn until_start(&mut self, start: &str) -> String {
        let mut messages =
            self.map(|event| event["record"]["message"].as_str().unwrap().to_owned());
        messages
            .find(|message| message.starts_with(start))
            .unwrap_or_else(|| panic!("no record began {start:?}"))
    }

    /// Reads events up to the first log record with this message.
    pub fn until(&mut self, message: &str) -> Value {
        self.find(|event| event["record"]["message"] == message)
            .unwrap_or_else(|| panic!("no record said {message:?}"))
    }
}

/// The events of the subscription last opened.
impl Iterator for Socket {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let mut frame = self
            .receive()
            .expect("the socket closed before the subscription did");
        if frame["method"] == "event" {
            assert_fits(
                &named(&DOCUMENT["methods"], &self.method)["x-event"]["params"],
                &frame["params"],
            );
            return Some(frame["params"].take());
        }
        assert_fits(
            &named(
                &DOCUMENT["x-notifications"],
                frame["method"].as_str().unwrap(),
            )["params"],
            &frame["params"],
        );
        assert_eq!(frame["params"]["reason"], "done");
        None
    }
}
