//! Setting up a target: its settings, TLS, and a reverse proxy.

use std::fs;

use crate::support::*;

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_config_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("zeroshot.toml");
    let port = free_port();
    let config = file.to_str().unwrap();
    let lines = format!(
        "\u{feff}listen = '127.0.0.1:{port}'\r\nrunner = 'process'\r\nno_auth = true\r\n\
         storage = 'data'\r\nmax-runs = 3\r\nallow-source-folder = ['.']\r\n"
    );
    fs::write(&file, lines).unwrap();
    let first_line = |arguments: &[&str], environment: &[(&str, &str)]| {
        let mut serve = target::zeroshot();
        serve
            .args(["target", "serve"])
            .args(arguments)
            .env("HOME", directory.path())
            .envs(environment.to_vec());
        Daemon::start(&mut serve).1
    };
    assert_eq!(
        first_line(&["--config", config], &[("ZEROSHOT_LISTEN", "")]),
        format!("Serving http://127.0.0.1:{port}")
    );
    assert!(
        directory.path().join("data/server.id").exists()
            && !directory.path().join("data/admin.key").exists()
    );
    let origin = [
        ("ZEROSHOT_CONFIG", config),
        ("ZEROSHOT_NO_AUTH", "0"),
        ("ZEROSHOT_PUBLIC_ORIGIN", "https://variable.example"),
    ];
    assert_eq!(first_line(&[], &origin), "Serving https://variable.example");
    assert!(directory.path().join("data/admin.key").exists());
    assert_eq!(
        first_line(&["--public-origin", "https://flag.example"], &origin),
        "Serving https://flag.example"
    );
    target::zeroshot()
        .args(["target", "reset-admin-key", "--config", config])
        .text();

    let serve = || {
        let mut serve = target::zeroshot();
        serve
            .args(["target", "serve", "--config", config])
            .env("HOME", directory.path());
        serve
    };
    assert_contains(
        serve().env("ZEROSHOT_NO_AUTH", "nope").refusal(),
        "--no-auth",
    );
    for (line, cause) in [
        ("max-rnus = 3", "unknown setting `max-rnus`"),
        ("max-runs = 0", "invalid value for `max-runs`"),
        ("keep-logs = 0", "`forever`"),
        ("storage = '~/data'", "without `~`"),
        ("no-auth = 'false'", "without quotes"),
        ("\ndatabase = postgres://me:password@db", "line 2"),
    ] {
        fs::write(&file, line).unwrap();
        let refusal = serve().refusal();
        assert_contains(&refusal, cause);
        assert!(!refusal.contains("password"));
    }
}

#[test]
fn every_flag_of_the_server_has_a_variable() {
    let help = target::zeroshot()
        .args(["target", "serve", "--help"])
        .text();
    let flags = help
        .lines()
        .filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let flags: Vec<_> = flags
        .filter(|flag| !["json", "text"].contains(flag))
        .collect();
    assert!(flags.len() > 30);
    for flag in flags {
        assert_contains(
            &help,
            &format!("ZEROSHOT_{}]", flag.replace('-', "_").to_uppercase()),
        );
        assert_contains(
            include_str!("../../docs/reference/settings.md"),
            &format!("`--{flag}"),
        );
    }
}

#[test]
fn keys_never_cross_a_network_in_the_clear() {
    let home = tempfile::tempdir().unwrap();
    for (flags, cause) in [
        (
            "--listen 0.0.0.0:0 --public-origin https://box.example",
            "in the clear",
        ),
        (
            "--listen 0.0.0.0:0 --behind-proxy",
            "--public-origin https://",
        ),
        (
            "--listen 0.0.0.0:0 --behind-proxy --public-origin http://127.0.0.1",
            "--public-origin https://",
        ),
        (
            "--listen 0.0.0.0:0 --tls-cert a --tls-key b",
            "--public-origin https://",
        ),
        ("--listen 127.0.0.1:0 --tls-cert a", "give both"),
        (
            "--listen 127.0.0.1:0 --tls-cert a --tls-key b",
            "cannot read a",
        ),
        (
            "--listen 127.0.0.1:0 --local-listen 0.0.0.0:0",
            "must be on 127.0.0.1",
        ),
    ] {
        let mut serve = target::zeroshot();
        assert_contains(
            serve
                .args(["target", "serve"])
                .args(flags.split(' '))
                .env("HOME", home.path())
                .refusal(),
            cause,
        );
    }
}

/// Returns a CLI on another machine, which knows only the target's URL, a key and the certificate
/// authority.
fn remote_cli(origin: &str, key: &str, authority: &std::path::Path) -> std::process::Command {
    let mut cli = target::zeroshot();
    cli.env("ZEROSHOT_TARGET", origin)
        .env("ZEROSHOT_API_KEY", key)
        .env("SSL_CERT_FILE", authority);
    cli
}

#[test]
fn tls_is_built_in_and_a_renewed_certificate_needs_no_restart() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str| directory.path().join(name);
    create_certificates(directory.path(), "127.0.0.1");
    let target = Target::process(&[
        "--tls-cert",
        file("server.pem").to_str().unwrap(),
        "--tls-key",
        file("server.key").to_str().unwrap(),
    ]);
    let key = target.key_for("dev --scope runs:read");
    let list = |authority| {
        let mut list = remote_cli(&target.origin, &key, &file(authority));
        list.arg("list");
        list
    };
    assert_eq!(list("ca.pem").json(), json!({"runs": []}));
    let plain = reqwest::blocking::Client::builder()
        .no_proxy()
        .build()
        .unwrap();
    assert!(
        plain
            .get(target.origin.replace("https", "http") + "/runs")
            .bearer_auth(&key)
            .send()
            .is_err()
    );

    fs::rename(file("ca.pem"), file("old.pem")).unwrap();
    fs::write(file("server.pem"), "half written").unwrap();
    list("old.pem").text();
    create_certificates(directory.path(), "127.0.0.1");
    list("ca.pem").text();
    assert_contains(list("old.pem").refusal(), "SSL_CERT_FILE");

    // The tests' certificates last two days.
    let doctor = |name: &str| {
        let mut doctor = target.cli(&["doctor", "--text", "--tls-cert"]);
        doctor
            .arg(file(&format!("{name}.pem")))
            .arg("--tls-key")
            .arg(file(&format!("{name}.key")));
        String::from_utf8(doctor.env("PATH", "/usr/bin").output().unwrap().stdout).unwrap()
    };
    assert_contains(doctor("server"), "server.pem expires at");
    assert_contains(doctor("ca"), "CA:FALSE");
}

#[test]
fn the_nginx_example_carries_a_run_and_its_clients_address() {
    let directory = tempfile::tempdir().unwrap();
    let port = free_port();
    create_certificates(directory.path(), "127.0.0.1");
    let origin = format!("https://127.0.0.1:{port}");
    let listen = format!("127.0.0.1:{}", free_port());
    let mut target = Target::unstarted(
        &[
            "--runner",
            "process",
            "--behind-proxy",
            "--public-origin",
            &origin,
        ],
        &[],
    );
    target.origin = format!("http://{listen}");
    target.start();
    let site = include_str!("../../deploy/nginx.conf")
        .replace("listen 443", &format!("listen 127.0.0.1:{port}"))
        .replace(
            "127.0.0.1:8080;",
            &format!("{listen}; proxy_bind 127.0.0.2;"),
        )
        .replace("/etc/zeroshot/cert.pem", "server.pem")
        .replace("/etc/zeroshot/key.pem", "server.key");
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch}\n\
         {site} }}"
    );
    fs::write(directory.path().join("nginx.conf"), config).unwrap();
    let mut nginx = command(tool_path("ZEROSHOT_TEST_NGINX"));
    let _nginx = Daemon(
        nginx
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(directory.path())
            .spawn()
            .unwrap(),
    );
    eventually("nginx listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });

    let mut run = remote_cli(
        &origin,
        &target.admin_key(),
        &directory.path().join("ca.pem"),
    );
    run.args(Run::script("echo through >&2").arguments(directory.path()))
        .args(["--no-source", "--text"]);
    assert_contains(run.text(), "through");
    assert_eq!(
        target.client(&["audit"]).json()["entries"][0]["address"],
        "127.0.0.1"
    );
}
