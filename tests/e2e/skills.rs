//! The agent skills in `skills`: their commands are valid, agent CLIs find them, and installing
//! them keeps a user's edits.

use std::fs;

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::model::{KEY, Model};
use crate::support::*;

const NAMES: [&str; 3] = ["zeroshot-graph-design", "zeroshot-plan", "zeroshot"];

#[test]
fn each_command_flag_and_file_in_a_skill_is_valid() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell("mkdir .zeroshot");
    let run = machine
        .run(json!([{"step": "a", "run": "touch a"}]))
        .json_run_id();
    let flags = machine.cli(&["run", "--help"]).text();
    for name in NAMES {
        let skill =
            fs::read_to_string(project_root().join(format!("skills/{name}/SKILL.md"))).unwrap();
        assert!(skill.starts_with(&format!("---\nname: {name}\ndescription: ")));
        let skill = skill
            .replace("/tmp/", &remote.path(""))
            .replace(" RUN", &format!(" {}", id(&run)));
        for (index, part) in skill.split("```").enumerate() {
            if index % 2 == 0 {
                for quoted in part.split('`').skip(1).step_by(2) {
                    let words: Vec<_> = quoted.split(' ').collect();
                    if quoted.starts_with("zeroshot ") {
                        machine.cli(&words[1..]).arg("--help").text();
                    } else if quoted.starts_with("--") {
                        assert_contains(&flags, words[0]);
                    }
                }
            } else if let Some(file) = part.strip_prefix("yaml\n# ") {
                fs::write(
                    std::path::Path::new(&remote.path("work")).join(file.lines().next().unwrap()),
                    &part[5..],
                )
                .unwrap();
            } else {
                for line in part.strip_prefix("sh\n").unwrap().lines() {
                    let line = line.replace("--detach", "--detach --validate-only");
                    let output = machine
                        .cli(&line.split(' ').skip(1).collect::<Vec<_>>())
                        .output()
                        .unwrap();
                    assert!(
                        output.status.success() && output.stderr.is_empty(),
                        "{line}: {}",
                        String::from_utf8_lossy(&output.stderr)
                    );
                }
            }
        }
    }
}

#[test]
fn a_file_that_the_user_has_edited_is_kept() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let results = |verb| {
        field_values(&machine.cli(&["skills", verb]).json()["skills"], "result")
            .to_string()
            .replace('"', "")
    };
    remote.shell(
        "mkdir -p home/.claude/skills/zeroshot; \
         echo theirs > home/.claude/skills/zeroshot/SKILL.md",
    );
    assert_eq!(
        results("install"),
        "[kept,installed,installed,installed,installed,installed]"
    );
    remote.shell(
        "cd home/.agents/skills; echo mine >> zeroshot-plan/SKILL.md
         echo older > zeroshot/SKILL.md; \
         sha256sum zeroshot/SKILL.md | head -c 64 > zeroshot/.installed-by-zeroshot",
    );
    assert_eq!(
        results("install"),
        "[kept,installed,installed,installed,installed,kept]"
    );
    assert_eq!(
        results("uninstall"),
        "[kept,removed,removed,removed,removed,kept]"
    );
    assert_eq!(
        remote.shell("cd home; tail -qn 1 .claude/skills/*/SKILL.md .agents/skills/*/SKILL.md"),
        "theirs\nmine"
    );
}

#[test]
fn agent_clis_list_the_installed_skills() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.cli(&["skills", "install"]).text();
    let model = Model::serve(json!([{"name": "any", "turns": [{"text": "ok"}]}]));
    let environment = [
        ("PATH", &*path_with_agents()),
        ("ANTHROPIC_API_KEY", KEY),
        ("ANTHROPIC_BASE_URL", &model.url),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("CODEX_API_KEY", KEY),
        ("COPILOT_OFFLINE", "true"),
        ("COPILOT_PROVIDER_API_KEY", KEY),
        ("COPILOT_PROVIDER_BASE_URL", &format!("{}/v1", model.url)),
    ];
    let codex = format!(
        "codex exec --disable plugins --disable apps -c analytics.enabled=false -c \
         openai_base_url={}/v1 Hello",
        model.url
    );
    for line in [
        "claude --print Hello",
        &codex,
        "copilot --no-auto-update --disable-builtin-mcps --model=gpt-5.5 --prompt=Hello",
    ] {
        machine
            .as_user(&mut command("sh"))
            .args(["-c", line])
            .envs(environment)
            .text();
        let request = model.requests("any").pop().unwrap()["body"].to_string();
        for description in [
            "Designs or changes the Zeroshot",
            "Turns an idea, a bug report",
            "Hands a coding task to Zeroshot",
        ] {
            assert!(
                request.contains(description),
                "{line} was not told of `{description}`"
            );
        }
    }
}
