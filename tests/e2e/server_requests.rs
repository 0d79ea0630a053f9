//! A target with containers keeps its own requests, to sources and to models, off private networks.

use std::net::{TcpListener, TcpStream};

use crate::support::git::{Remote, https_login, stored_login};
use crate::support::internet::Internet;
use crate::support::model::Model;
use crate::support::*;

/// Creates a key that may use the connections `git` and `gateway`, whenever the test stores them.
fn members_key(target: &Target) -> String {
    let stored = target.client(&["connection", "list"]).json()["connections"].take();
    let mut missing = vec!["git", "gateway"];
    missing.retain(|name| {
        !field_values(&stored, "key")
            .as_array()
            .unwrap()
            .contains(&json!(name))
    });
    for name in &missing {
        target.set_connection(name, json!({"UNUSED": "value"}));
    }
    let key = target.key_for("ada --scope runs:submit,runs:read --connection git,gateway");
    for name in missing {
        target.client(&["connection", "delete", name]).text();
    }
    key
}

#[test]
fn in_docker_a_members_source_may_be_private_only_if_an_admin_or_the_operator_names_it() {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    let mut target = Target::docker(&["--git-ca", &remote.path("ca.pem")]);
    let key = members_key(&target);
    let member = |target: &Target| target.socket_with(&key).unwrap();
    let run = Run::script("test -e greet.sh").with("source", remote.source(&url));
    let with_login = Run(run.0.clone()).with_param("gitCredentials", https_login());
    let again = |run: &Run, key: &str| Run(run.0.clone()).with("submissionKey", json!(key)).0;

    target.succeeds(&with_login);
    let advice = "--allow-server-host 127.0.0.1:";
    member(&target).assert_refused(
        "run/submit",
        &again(&with_login, "a"),
        "auth.forbidden",
        advice,
    );
    let (_, message) = member(&target).refusal("source/resolve", &json!({"repository": url}));
    assert_contains(message, advice);
    let issue = json!({"url": url.replace("app.git", "acme/app/issues/1")});
    assert_contains(member(&target).refusal("task/resolve", &issue).1, advice);

    target.set_connection("git", stored_login(&url));
    target.log_of_success(&member(&target).call("run/submit", &again(&run, "b")));

    target.kill();
    target
        .arguments
        .push("--allow-server-host=127.0.0.1".into());
    target.start();
    let own_login = again(&with_login.preferring_sent_secrets(), "c");
    target.log_of_success(&member(&target).call("run/submit", &own_login));
}

#[test]
fn in_docker_a_source_is_fetched_from_the_sshd_whose_address_was_checked() {
    let remote = Remote::new();
    let (_server, url) = remote.over_ssh();
    let known_hosts = remote.shell("sed s/127.0.0.1/localhost/ known_hosts");
    let login =
        json!({"kind": "ssh", "privateKey": remote.shell("cat client"), "knownHosts": known_hosts});
    let run = Run::script("test -e greet.sh")
        .with(
            "source",
            remote.source(&url.replace("127.0.0.1", "localhost")),
        )
        .with_param("gitCredentials", login);
    let target = Target::docker(&[]);
    let mut member = target.socket_with(&members_key(&target)).unwrap();
    member.assert_refused("run/submit", &run.0, "auth.forbidden", "private network");
    target.succeeds(&run);
}

#[test]
fn in_docker_no_redirect_submodule_or_git_lfs_link_leads_the_server_to_a_private_host() {
    let private = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = private.local_addr().unwrap();
    let watcher = std::thread::spawn(move || private.accept().unwrap().1);
    let internet = Internet::start();
    let target = internet.target(&[]);
    let refusal_of = |script: &str, path: &str| {
        let remote = Remote::with(script);
        remote.shell(&format!(
            "git -C app.git update-server-info; rm -rf {site}/app.git; cp -R app.git {site}",
            site = internet.site().display()
        ));
        let source = remote.source(&format!("https://git.example.test/{path}"));
        target.fails(
            &Run::script("true").with("source", source),
            "source_checkout_unavailable",
        )
    };
    let advice = format!("{address} is on a private network");

    let redirect = format!("redirect/https://{address}/app.git");
    assert_contains(refusal_of("touch new", &redirect), &advice);
    let submodule = format!(
        "git init -q lib; cd lib; {} lib --allow-empty; cd ..
        git config -f .gitmodules submodule.lib.path lib
        git config -f .gitmodules submodule.lib.url https://{address}/lib.git",
        git::COMMIT
    );
    assert_contains(refusal_of(&submodule, "app.git"), &advice);

    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 1",
        0
    );
    let lfs = format!("echo '*.bin filter=lfs' > .gitattributes; echo '{pointer}' > a.bin");
    let named = format!("{lfs}; git config -f .lfsconfig lfs.url https://{address}/lfs");
    assert_contains(refusal_of(&named, "app.git"), &advice);
    let action = json!({"download": {"href": format!("http://{address}/object")}});
    let answer = json!({"objects": [{"oid": format!("{:064}", 0), "size": 1, "actions": action}]});
    std::fs::write(internet.site().join("answer.json"), answer.to_string()).unwrap();
    assert_contains(refusal_of(&lfs, "app.git"), "--allow-server-host HOST:PORT");
    let own = TcpStream::connect(address).expect("the server has connected first");
    assert_eq!(watcher.join().unwrap(), own.local_addr().unwrap());
}

#[test]
fn in_docker_a_members_base_url_is_checked_and_a_stored_key_goes_only_to_its_stored_url() {
    let model = Model::serve(json!([{"turns": [{"answer": {"response": null}}]}]));
    let target = Target::docker(&[]);
    let mut member = target.socket_with(&members_key(&target)).unwrap();
    let run = |provider| Run::of([Node::step("work", "").by_agent("claude", provider, "Work.")]);
    let own = run("gateway").with_param("connections", model.as_gateway());
    member.assert_refused(
        "run/submit",
        &own.0,
        "auth.forbidden",
        "--allow-server-host",
    );

    target.set_connection("gateway", model.as_gateway()["gateway"].clone());
    target.log_of_success(&member.call("run/submit", &run("gateway").0));

    target.set_connection("anthropic", json!({"ANTHROPIC_API_KEY": model::KEY}));
    let variables = json!({"variables": {"ANTHROPIC_BASE_URL": model.url}});
    let diverted = run("anthropic").with("environment", variables);
    let advice = "store ANTHROPIC_BASE_URL in that connection";
    target
        .socket()
        .assert_refused("run/submit", &diverted.0, "auth.forbidden", advice);
}

#[test]
fn in_docker_git_lfs_fetches_from_a_public_host_through_the_outbound_proxy() {
    const OID_OF_PAGE: &str = "52774637822c236d84ed1e221bb24d9c1840e08c9d3542efd26f16e27ac8c0a2";
    let internet = Internet::start();
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{OID_OF_PAGE}\nsize 7");
    let remote = Remote::with(&format!(
        "echo '*.bin filter=lfs' > .gitattributes; echo '{pointer}' > a.bin"
    ));
    let action = json!({"download": {"href": "https://storage.example.test/page"}});
    let answer = json!({"objects": [{"oid": OID_OF_PAGE, "size": 7, "actions": action}]});
    remote.shell(&format!(
        "git -C app.git update-server-info; cp -R app.git {site}; echo '{answer}' > {site}/answer.json",
        site = internet.site().display()
    ));
    let source = remote.source("https://git.example.test/app.git");
    let run = Run::script("grep -q reached a.bin").with("source", source);
    let target = internet.target(&[]);
    let run = target
        .socket_with(&members_key(&target))
        .unwrap()
        .call("run/submit", &run.0);
    target.log_of_success(&run);
    assert_eq!(target.network(&run)["policy"]["allowed"], json!([]));
}
