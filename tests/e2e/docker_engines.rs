//! Docker engines that are set up in other ways than the default, or that refuse a request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use crate::support::docker_proxy::DockerProxy;
use crate::support::*;

fn serve_behind(proxy: &DockerProxy, arguments: &[&str]) -> Target {
    let _image = Target::docker(&[]);
    Target::serve(arguments, &[("DOCKER_HOST", &proxy.host())])
}

fn refusal_to_serve(docker_host: &str) -> String {
    let target = Target::unstarted(&[], &[]);
    let mut serve = target.cli(&["target", "serve", "--listen", "127.0.0.1:0"]);
    serve.env("DOCKER_HOST", docker_host).refusal()
}

#[test]
fn an_engine_that_shifts_user_ids_is_refused_by_name() {
    for (option, name) in [
        ("name=rootless", "rootless"),
        ("name=userns", "`userns-remap`"),
    ] {
        let info = json!({"SecurityOptions": ["name=seccomp,profile=builtin", option]});
        let proxy = DockerProxy::start(move |request| {
            request.contains("/info ").then(|| (200, info.clone()))
        });
        assert_contains(refusal_to_serve(&proxy.host()), name);
    }
}

#[test]
fn a_remote_engine_is_refused_and_not_replaced_by_the_local_one() {
    for host in ["tcp://127.0.0.1:1", "ssh://ada@127.0.0.1:1"] {
        assert_contains(
            refusal_to_serve(host),
            "set DOCKER_HOST to a `unix://` socket",
        );
    }
}

#[test]
fn the_servers_proxy_reaches_the_image_build_but_not_the_log() {
    let proxy_url = "http://ada:proxy-password-1@127.0.0.1:1";
    let (sender, builds) = mpsc::channel();
    let proxy = DockerProxy::start(move |request| {
        request.contains("/build?").then(|| {
            sender.send(request.to_owned()).unwrap();
            (500, json!({"message": format!("cannot reach {proxy_url}")}))
        })
    });
    let variables = [
        ("DOCKER_HOST", &*proxy.host()),
        ("HTTPS_PROXY", proxy_url),
        ("no_proxy", "mirror.example"),
    ];
    let target = Target::serve(&["--image-base", "never-built"], &variables);
    let log = target.log(&target.submit(&Run::script("true")));
    let request = builds.try_recv().unwrap();
    for part in [
        "HTTPS_PROXY",
        "proxy-password-1",
        "no_proxy",
        "mirror.example",
    ] {
        assert_contains(&request, part);
    }
    assert_contains(&log, "cannot reach http://ada:[redacted]@");
}

#[test]
fn the_engines_warnings_about_a_container_reach_the_log() {
    let warning = "Your kernel does not support memory limit capabilities. Limitation discarded.";
    let proxy = DockerProxy::start(move |request| {
        if request.contains("/containers/create?name=") {
            return Some((201, json!({"Id": "absent", "Warnings": [warning]})));
        }
        request.contains("/start").then_some((204, Value::Null))
    });
    let target = serve_behind(&proxy, &[]);
    let run = target.submit(&Run::script("true"));
    assert_contains(target.logs(&run).until_prefix("Docker warns"), warning);
    target.socket().call("run/force", &run);
}

#[test]
fn a_run_whose_services_die_as_a_node_starts_is_rebuilt() {
    let has_killed = AtomicBool::new(false);
    let proxy = DockerProxy::start(move |request| {
        let container = request.split('/').nth(3)?;
        if request.contains("/start")
            && let Some(run_prefix) = container.strip_suffix("exec-1-0")
            && !has_killed.swap(true, Ordering::Relaxed)
        {
            let filter = format!("--filter=name={run_prefix}.*startup");
            let services = command("docker").args(["ps", "--quiet", &filter]).text();
            command("docker").args(["kill", &services]).text();
            command("docker").args(["wait", &services]).text();
        }
        None
    });
    let target = serve_behind(&proxy, &[]);
    let run = Run::script("true").with("environment", json!({"startup": "echo serving"}));
    let log = target.succeeds(&run);
    assert_eq!(log.matches("serving").count(), 2, "{log}");
    assert!(!log.contains("does not answer"), "{log}");
}
