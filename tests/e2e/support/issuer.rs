//! The fake OpenID Connect issuer in `tests/servers/issuer.py`, which stands for an identity provider
//! or a CI system.

use reqwest::blocking::Client;
use reqwest::redirect::Policy;

use super::*;

pub struct Issuer {
    pub url: String,
    http: Client,
    _server: Daemon,
}

impl Issuer {
    pub fn start() -> Self {
        let (_server, url) =
            Daemon::start(python().arg(project_root().join("tests/servers/issuer.py")));
        let http = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .build()
            .unwrap();
        Self { url, http, _server }
    }

    /// Returns a signed id token for the target, with these claims besides the usual ones.
    pub fn token_for(&self, target: &Target, mut claims: Value) -> String {
        claims
            .as_object_mut()
            .unwrap()
            .entry("aud")
            .or_insert(json!(target.origin));
        self.post("/test/token", &claims)
    }

    pub fn rotate_key(&self) {
        self.post("/test/rotate", &json!({}));
    }

    pub fn set(&self, state: Value) {
        self.post("/test/state", &state);
    }

    pub fn state(&self) -> Value {
        self.http
            .get(format!("{}/test/state", self.url))
            .send()
            .unwrap()
            .json()
            .unwrap()
    }

    /// Visits the sign-in page, and returns the query that the browser comes back with.
    pub fn authorize(&self, url: &str) -> Value {
        let response = self.http.get(url).send().unwrap();
        let back = reqwest::Url::parse(response.headers()["location"].to_str().unwrap()).unwrap();
        Value::from_iter(back.query_pairs())
    }

    /// Returns the variables with which a GitHub Actions job asks for tokens with these claims.
    pub fn github_variables(&self, claims: Value) -> [(&'static str, String); 2] {
        self.set(json!({"job": claims}));
        [
            (
                "ACTIONS_ID_TOKEN_REQUEST_URL",
                format!("{}/actions/token?api-version=2.0", self.url),
            ),
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "request-token".into()),
        ]
    }

    fn post(&self, path: &str, body: &Value) -> String {
        let request = self.http.post(format!("{}{path}", self.url)).json(body);
        request.send().unwrap().text().unwrap()
    }
}
