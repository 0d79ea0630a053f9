use std::process::Command;

use super::*;

const PATH: &str = ".devcontainer/devcontainer.json";

fn refusal(text: &str) -> String {
    let error = Devcontainer::parse(PATH, text)
        .err()
        .expect("the file is refused");
    format!("{error:#}")
}

#[test]
fn a_file_with_comments_gives_its_build_and_names_what_is_ignored() {
    let text = "\u{feff}// ours\r\n{\"name\": \"a\", \"privileged\": false, \"mounts\": [],\r\n\
        \"build\": {\"dockerfile\": \"Dockerfile\", \"context\": \"..\", \"cacheFrom\": \"a\",\r\n\
        \"args\": {\"V\": \"${localEnv:PATH:3.12}\"},}, /* more */ \"features\": {\"node\": {}},}";
    let parsed = Devcontainer::parse(PATH, text).unwrap();
    let expected = ImageBuild {
        dockerfile: ".devcontainer/Dockerfile".into(),
        context: String::new(),
        arguments: [("V".into(), "3.12".into())].into(),
        target: None,
    };
    assert_eq!(parsed.image, ImageSource::Built(expected));
    let ignored = ["${localEnv:PATH:3.12}", "build.cacheFrom", "features"];
    assert_eq!(Vec::from_iter(parsed.ignored), ignored);
}

#[test]
fn variables_come_from_the_image_and_never_from_the_host() {
    let text = r#"{"image": "a", "containerEnv": {"A": "1", "HOST": "${localEnv:PATH}"},
        "remoteEnv": {"PATH": "${containerWorkspaceFolder}/bin:${containerEnv:PATH}",
            "B": "${containerEnv:A}${containerEnv:NONE:2}", "C": null}}"#;
    let of_image = [("PATH".into(), "/bin".into())].into();
    let variables = Devcontainer::parse(PATH, text)
        .unwrap()
        .variables(&of_image);
    let lines = Vec::from_iter(
        variables
            .iter()
            .map(|(name, value)| format!("{name}={value}")),
    );
    assert_eq!(lines, ["A=1", "B=12", "HOST=", "PATH=/workspace/bin:/bin"]);
}

#[test]
fn commands_run_in_order_and_a_failure_skips_the_rest() {
    let text = r#"{"image": "a", "postStartCommand": "echo never",
        "onCreateCommand": "echo 'in a' ${NONE:-shell}", "updateContentCommand": ["echo", "$no shell"],
        "postCreateCommand": {"a": "exit 3", "b": ["true"]}}"#;
    let script = Devcontainer::parse(PATH, text)
        .unwrap()
        .script(&BTreeMap::new());
    let mut bash = Command::new("bash");
    let output = bash.args(["-e", "-c", &script.unwrap()]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "in a shell\n$no shell\n"
    );
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn whatever_would_act_on_the_host_is_refused_by_name_and_line() {
    for (key, value) in [
        ("initializeCommand", r#""touch x""#),
        ("privileged", "true"),
        ("capAdd", r#"["SYS_PTRACE"]"#),
        ("securityOpt", r#"["seccomp=unconfined"]"#),
        ("mounts", r#"["source=/,target=/host,type=bind"]"#),
        ("workspaceMount", r#""source=/,target=/w,type=bind""#),
        ("runArgs", r#"["--network=host"]"#),
        ("dockerComposeFile", r#""compose.yaml""#),
    ] {
        let error = refusal(&format!("{{\"image\": \"a\",\n\"{key}\": {value}}}"));
        assert!(error.starts_with(&format!("{PATH}:2: `{key}`")), "{error}");
    }
    let error = refusal(r#"{"build": {"dockerfile": "D", "options": ["--network=host"]}}"#);
    assert!(error.contains("`build.options` would act"), "{error}");
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    let deep = format!("{{\"a\": {}", "[".repeat(100_000));
    for (text, expected) in [
        (
            "{\"build\": {\n\"dockerfile\": \"../../D\"}}",
            ":2: `../../D` leaves",
        ),
        (
            "{\"build\": {\"dockerfile\": \"D\",\n\n\"context\": \"/\"}}",
            ":3: `/` leaves",
        ),
        (
            "{\"image\": \"a\",\n\"containerEnv\": {\"A\": 1}}",
            ":2: containerEnv.A: invalid type",
        ),
        ("{\n\"image\": \"a b\"}", ":2: \"a b\" is not an image name"),
        ("{\n\"image\": ]", ":2: "),
        ("{}", "has neither"),
        ("", "must hold a JSON object"),
        (&deep, ":1: "),
    ] {
        let error = refusal(text);
        assert!(error.contains(expected), "{error}");
    }
}
