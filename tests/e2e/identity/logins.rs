//! People who sign in through the identity provider. `tests/browser/test_sign_in.py` does that with a
//! real provider and a real browser.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::*;
use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::socket::Socket;

struct Company {
    target: Target,
    provider: Issuer,
}

/// A session of the web UI.
struct Browser {
    origin: String,
    cookie: String,
    token: String,
}

impl Company {
    /// The group `dev` may submit and read runs.
    fn start(flags: &[&str]) -> Self {
        let provider = Issuer::start();
        let issuer = format!("--oidc-issuer={}", provider.url);
        let own = [
            &issuer,
            "--oidc-client-id=zeroshot",
            "--oidc-client-secret=client-secret",
        ];
        let target = Target::process(&[&own[..], flags].concat());
        target
            .admin("group set dev --scope runs:submit,runs:read")
            .text();
        Self { target, provider }
    }

    /// Returns what the page sends when the person comes back from the provider.
    fn authorize(&self, person: Value) -> Value {
        self.provider.set(json!({"person": person}));
        let begun = self.target.post("/ui/login", json!({}));
        let mut params = self.provider.authorize(begun["url"].as_str().unwrap());
        params["attempt"] = begun["attempt"].clone();
        params
    }

    fn finish(&self, path: &str, cookie: &str, params: &Value) -> Result<Browser, String> {
        let request = self
            .target
            .http("POST", path, None)
            .header("cookie", cookie);
        let response = request.json(params).send().unwrap();
        let Some(cookie) = response.headers().get("set-cookie").cloned() else {
            return Err(response.text().unwrap());
        };
        Ok(Browser {
            origin: self.target.origin.clone(),
            cookie: cookie.to_str().unwrap().split(';').next().unwrap().into(),
            token: response.json::<Value>().unwrap()["token"]
                .as_str()
                .unwrap()
                .into(),
        })
    }

    fn sign_in(&self, person: Value) -> Result<Browser, String> {
        self.finish("/ui/login/finish", "", &self.authorize(person))
    }

    fn device_form(&self, path: &str, form: &[(&str, &str)]) -> Value {
        self.target
            .http("POST", path, None)
            .form(form)
            .send()
            .unwrap()
            .json()
            .unwrap()
    }

    fn poll(&self, device: &Value) -> Value {
        let grant = "urn:ietf:params:oauth:grant-type:device_code";
        self.device_form(
            "/oauth/token",
            &[
                ("grant_type", grant),
                ("device_code", device["device_code"].as_str().unwrap()),
            ],
        )
    }

    /// Returns the key of a command line that the browser's user has approved.
    fn device_key(&self, browser: &Browser) -> String {
        let device = self.device_form("/oauth/device", &[]);
        browser.call(
            "device/decide",
            json!({"userCode": device["user_code"], "approve": true}),
        );
        self.poll(&device)["access_token"].as_str().unwrap().into()
    }
}

impl Browser {
    fn socket(&self) -> Result<Socket, (u16, String)> {
        let origin = self.origin.replacen("http", "ws", 1);
        Socket::open_url(
            &format!("{origin}/ui/socket?token={}", self.token),
            &[("cookie", &self.cookie)],
        )
    }

    fn call(&self, method: &str, params: Value) -> Value {
        self.socket().unwrap().call(method, &params)
    }

    fn identity(&self) -> Value {
        self.call("user/current", json!({}))
    }
}

fn ada() -> Value {
    json!({"sub": "1", "preferred_username": "ada", "groups": ["dev", "other"]})
}

#[test]
fn a_sign_in_needs_a_mapped_group_and_the_browser_that_began_it() {
    let company = Company::start(&[]);
    let browser = company.sign_in(ada()).unwrap();
    let identity = browser.identity();
    assert_eq!(
        [&identity["name"], &identity["scopes"]],
        [&json!("ada"), &json!(["runs:read", "runs:submit"])]
    );
    assert_eq!(identity["grants"]["groups"], json!(["dev"]));
    assert_eq!(
        company.provider.state()["authorization"]["scope"],
        "openid profile email groups offline_access"
    );
    for (person, reason) in [
        (
            json!({"sub": "2", "groups": ["sales"]}),
            "The groups are: sales",
        ),
        (json!({"sub": "2"}), "lists no groups"),
        (
            json!({"sub": "2", "_claim_names": {"groups": "src1"}}),
            "more groups than",
        ),
        (
            json!({"sub": "2", "groups": ["dev"], "nonce": "replayed"}),
            "another sign-in",
        ),
        (
            json!({"sub": "2", "groups": ["dev"], "aud": "other"}),
            "audience",
        ),
    ] {
        assert_contains(company.sign_in(person).err().unwrap(), reason);
    }
    let (own, mut planted) = (company.authorize(ada()), company.authorize(ada()));
    planted["attempt"] = own["attempt"].clone();
    assert_contains(
        company
            .finish("/ui/login/finish", "", &planted)
            .err()
            .unwrap(),
        "another tab",
    );
    assert_eq!(
        field_values(&company.target.admin("user list").json()["users"], "name"),
        json!(["ada", "admin"])
    );

    let sign_out = company.target.http(
        "DELETE",
        &format!("/ui/session?token={}", browser.token),
        None,
    );
    sign_out.header("cookie", &browser.cookie).send().unwrap();
    assert_eq!(browser.socket().err(), Some((401, "auth.revoked".into())));
}

#[test]
fn the_scopes_and_the_claim_for_groups_are_settings() {
    let company = Company::start(&[
        "--oidc-scope=profile,offline_access",
        "--oidc-groups-claim=roles",
    ]);
    assert!(company.sign_in(ada()).is_err());
    assert!(company.sign_in(json!({"sub": "1", "roles": "dev"})).is_ok());
    assert_eq!(
        company.provider.state()["authorization"]["scope"],
        "openid profile offline_access"
    );
}

#[test]
fn an_account_is_its_subject_and_never_takes_over_a_name() {
    let company = Company::start(&[]);
    let named = |subject: &str, name: &str| {
        let person = json!({"sub": subject, "preferred_username": name, "email": "ada@example.com", "groups": ["dev"]});
        company.sign_in(person).unwrap().identity()
    };
    assert_eq!(named("1", "ada")["name"], "ada");
    assert_eq!(named("1", "lovelace")["name"], "ada");
    assert_eq!(named("2", "ada")["name"], "ada-2");
    assert_contains(
        company
            .target
            .admin("key create ada --scope runs:read")
            .refusal(),
        "--same-user",
    );
    company.target.admin("user remove ada").text();
    assert_eq!(named("4", "ada")["name"], "ada-3");
    let impostor = named("3", "admin");
    assert_eq!(
        [&impostor["name"], &impostor["grants"]["forgeUsers"][0]],
        ["admin-2", "admin"]
    );
}

#[test]
fn a_command_line_signs_in_once_a_browser_confirms_its_code() {
    let company = Company::start(&[]);
    company.target.admin("team create web").text();
    company
        .target
        .admin("group set other --team web --scope runs:read")
        .text();
    let browser = company.sign_in(ada()).unwrap();
    let laptop = Machine::new(&company.target);
    assert_contains(laptop.cli("whoami").refusal(), "zeroshot target login");
    let mut login = Daemon(
        laptop
            .cli("target login --team web")
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let prompt = Vec::from_iter(
        BufReader::new(login.0.stderr.as_mut().unwrap())
            .lines()
            .take(3)
            .flatten(),
    );
    assert_contains(&prompt[0], "/ui/#/device");
    let code = prompt[2].to_lowercase().replace('-', " ");
    assert_eq!(
        browser.call("device/show", json!({"userCode": code}))["team"],
        "web"
    );
    browser.call(
        "device/decide",
        json!({"userCode": code, "approve": true, "team": "web"}),
    );
    assert!(login.0.wait().unwrap().success());
    let identity = laptop.cli("whoami").json();
    assert_eq!(
        [&identity["team"], &identity["teams"]],
        [&json!("web"), &json!(["default", "web"])]
    );
    let file = laptop.home.path().join(".config/zeroshot/logins.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    // A command line's key cannot approve another, and so outlive its own limit.
    let key = laptop.cli("target token").text();
    let mut socket = company.target.socket_with(key.trim()).unwrap();
    socket.assert_refused(
        "device/show",
        &json!({"userCode": code}),
        "auth.forbidden",
        "web UI",
    );
    laptop.cli("target logout").text();
    assert_eq!(
        company.target.socket_with(key.trim()).err(),
        Some((401, "auth.revoked".into()))
    );

    let path = format!("/ui/login/team?token={}", browser.token);
    let switch = |team: &str| company.finish(&path, &browser.cookie, &json!({"team": team}));
    assert_contains(switch("secret").err().unwrap(), "no rights in the team");
    assert_eq!(switch("web").unwrap().identity()["team"], "web");
    assert!(browser.socket().is_err());
}

#[test]
fn a_device_is_slowed_down_and_codes_cannot_be_guessed() {
    let company = Company::start(&[]);
    let browser = company.sign_in(ada()).unwrap();
    let (approved, refused) = (
        company.device_form("/oauth/device", &[]),
        company.device_form("/oauth/device", &[]),
    );
    assert_eq!(company.poll(&refused)["error"], "authorization_pending");
    assert_eq!(company.poll(&refused)["error"], "slow_down");
    company
        .target
        .execute_on_sqlite("UPDATE devices SET polled_at = polled_at - 5000");
    assert_eq!(company.poll(&refused)["error"], "slow_down");
    for (device, approve) in [(&approved, true), (&refused, false)] {
        browser.call(
            "device/decide",
            json!({"userCode": device["user_code"], "approve": approve}),
        );
    }
    assert_eq!(company.poll(&refused)["error"], "access_denied");
    assert_eq!(company.poll(&approved)["token_type"], "Bearer");
    assert_eq!(company.poll(&approved)["error"], "expired_token");

    let mut socket = browser.socket().unwrap();
    let codes = Vec::from_iter((0..11).map(|_| {
        socket
            .refusal("device/show", &json!({"userCode": "BBBB-BBBB"}))
            .0
    }));
    assert_eq!(codes[9..], ["NOT_FOUND", "auth.throttled"]);
}

#[test]
fn on_postgres_every_server_follows_what_the_provider_and_the_rules_say() {
    let postgres = Postgres::start();
    let company = Company::start(&["--oidc-recheck=1s", "--database", &postgres.url]);
    let Company { target, provider } = &company;
    let peer = target.peer();
    target.admin("group set leads --scope runs:approve").text();
    let key = company.device_key(&company.sign_in(ada()).unwrap());
    // The server closes a socket when its rights change, which may happen during this call.
    let scopes = || {
        let mut socket = peer.socket_with(&key).ok()?;
        socket.send(json!({"jsonrpc": "2.0", "id": 1, "method": "user/current", "params": {}}));
        socket.receive()?.pointer("/result/scopes").cloned()
    };

    // An open socket outlives several expiries of the key.
    let mut socket = peer.socket_with(&key).unwrap();
    let mut expiry = || {
        socket.call("key/current", &json!({}))["expiresAt"]
            .as_i64()
            .unwrap()
    };
    let first = expiry();
    eventually("the login is renewed", || expiry() > first + 3500);

    provider.set(json!({"people": {"1": {"preferred_username": "ada", "groups": ["leads"]}}}));
    eventually("the new group applies", || {
        scopes() == Some(json!(["runs:approve"]))
    });
    assert_eq!(socket.receive(), None);
    target.admin("group set leads --scope runs:read").text();
    eventually("the new rule applies", || {
        scopes() == Some(json!(["runs:read"]))
    });

    provider.set(json!({"down": true}));
    eventually("the login lapses", || {
        peer.socket_with(&key).err() == Some((401, "auth.expired".into()))
    });
    provider.set(json!({"down": false}));
    eventually("the login works again", || scopes().is_some());

    provider.set(json!({"disabled": ["1"]}));
    eventually("the login ends", || {
        peer.socket_with(&key).err() == Some((401, "auth.revoked".into()))
    });
    assert_contains(
        target.admin("audit --actor ada").text(),
        "the identity provider has ended",
    );
}

#[test]
fn a_trigger_outlasts_its_login_and_a_new_master_key_but_not_its_owners_access() {
    let mut company = Company::start(&[&["--oidc-recheck=1s"][..], &ALLOW_DIRECTORIES].concat());
    let remote = Remote::new();
    let graph = company.target.home().join("job.yaml");
    std::fs::write(&graph, "steps: [{step: work, run: 'true'}]").unwrap();
    company
        .target
        .admin(&format!("profile set job --graph {}", graph.display()))
        .text();
    let key = company.device_key(&company.sign_in(ada()).unwrap());
    let set = format!(
        "trigger set nightly --every 1d --profile job --task Go. --repository {}",
        remote.path("app.git")
    );
    company.target.as_user(&key, &set).text();
    company.device_form("/oauth/revoke", &[("token", &key)]);
    company.target.terminate();
    company.target.cli(&["target", "rotate-master-key"]).text();
    company.target.start();
    std::thread::sleep(std::time::Duration::from_secs(3));
    let Company { target, provider } = &company;
    let fire = || target.admin("trigger fire nightly").output().unwrap();
    assert!(fire().status.success(), "{:?}", fire());
    assert_eq!(
        target.admin("list --submitter ada").json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    provider.set(json!({"disabled": ["1"]}));
    eventually("the trigger stops", || {
        String::from_utf8_lossy(&fire().stderr).contains("have its owner sign in")
    });
    provider.set(json!({"disabled": []}));
    company.sign_in(ada()).unwrap();
    eventually("the trigger goes on", || fire().status.success());
}

#[test]
fn a_removed_person_leaves_all_teams_and_stays_out_until_they_are_allowed() {
    let company = Company::start(&[]);
    let target = &company.target;
    target.admin("team create web").text();
    target
        .admin("group set dev --team web --scope connections:write")
        .text();
    let in_web = || {
        let mut params = company.authorize(ada());
        params["team"] = json!("web");
        company.finish("/ui/login/finish", "", &params)
    };
    let (first, second) = (company.sign_in(ada()).unwrap(), in_web().unwrap());
    second.call(
        "connection/set",
        json!({"scope": "user", "key": "own", "values": {"A": "b"}}),
    );
    let removals = target.admin("user remove ada").json()["removals"].take();
    assert_eq!(field_values(&removals, "connections"), json!([[], ["own"]]));
    assert!(first.socket().is_err() && second.socket().is_err());
    assert_contains(in_web().err().unwrap(), "zeroshot user allow");
    target.admin("team create later").text();
    target
        .admin("group set dev --team later --scope admin")
        .text();
    assert_contains(in_web().err().unwrap(), "zeroshot user allow");

    target.admin("user allow ada --team web").text();
    assert_eq!(in_web().unwrap().identity()["teams"], json!(["web"]));
    target.admin("user allow ada").text();
    let again = in_web().unwrap();
    assert_eq!(again.identity()["name"], "ada");
    assert_eq!(
        again.identity()["teams"],
        json!(["default", "later", "web"])
    );
    assert_eq!(
        again.call("connection/list", json!({"scope": "user"}))["connections"],
        json!([])
    );
}

#[test]
fn someone_who_was_removed_from_one_team_can_still_be_removed_from_all() {
    let company = Company::start(&[]);
    company.target.admin("team create web").text();
    company
        .target
        .admin("group set dev --team web --scope admin")
        .text();
    company.sign_in(ada()).unwrap();
    company
        .target
        .admin("user remove ada --team default")
        .text();
    company.target.admin("user remove ada").text();
    assert_contains(company.sign_in(ada()).err().unwrap(), "was removed");
}

#[test]
fn a_person_cannot_approve_with_their_login_what_they_submitted_with_their_old_key() {
    let company = Company::start(&[]);
    company
        .target
        .admin("group set dev --scope runs:submit,runs:read,runs:approve")
        .text();
    let mut old = company
        .target
        .socket_for("ada --scope runs:submit,runs:read,runs:approve");
    let mut new = company.sign_in(ada()).unwrap().socket().unwrap();
    let steps = json!({"steps": [{"step": "work", "run": "touch new"}, {"approve": "lead"}]});
    let assert_excluded = |author: &mut Socket, other: &mut Socket| {
        let run = author.call("run/submit", &Run::short(steps.clone(), json!({})).0);
        eventually("the run waits", || {
            other.call("inbox/list", &run)["items"] != json!([])
        });
        other.assert_refused("run/approve", &run, "auth.forbidden", "is an author");
    };
    assert_excluded(&mut old, &mut new);
    assert_excluded(&mut new, &mut old);
}
