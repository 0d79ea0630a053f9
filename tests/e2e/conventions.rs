//! A repository's conventions for the titles and texts of pull requests.

use crate::support::forge::{Forge, repair_loop};
use crate::support::git::COMMIT;
use crate::support::*;

crate::on_forges!([github]: the_template_is_filled_in_and_the_title_has_the_style_of_recent_commits);

fn the_template_is_filled_in_and_the_title_has_the_style_of_recent_commits(forge: Forge) {
    forge.shell(&format!(
        "mkdir .github
         printf '## Why\\n<!-- Explain. -->\\n\\n- [ ] Tested\\n' > .github/PULL_REQUEST_TEMPLATE.md
         git add .; {COMMIT} 'docs: add a template'; {COMMIT} 'fix(cli): greet' --allow-empty
         git push -q ../app.git main"
    ));
    let ca = forge.remote.path("ca.pem");
    let target = fake_agent::target(&["--git-ca", &ca, "--check-grace=1s"]);
    let deliver = json!({"deliver": "pull_request"});
    let without_agent =
        repair_loop("touch first", deliver.clone()).with("title", json!("Add a file."));
    target.succeeds(&forge.with_repository(without_agent));
    let pull = &forge.pull_requests()[0];
    assert_eq!(pull["title"], "feat: add a file");
    assert_contains(
        pull["body"].as_str().unwrap(),
        "## Why\n\n> Add a file.\n\n- [ ] Tested\n\n",
    );

    let plain = ["Greetings"; 8].join(" ");
    let description = format!("{plain}\n=== pull request ===\n## Why\nUsers asked.\n- [x] Tested");
    let response =
        json!({"response": {"title": "feat(cli): greet by name", "description": description}});
    let event = json!({"type": "answer", "text": response.to_string()});
    let script = format!(
        "case $request in *'fix(cli): greet'*'=== pull request ==='*'Explain.'*) ;; *) exit 1;; esac
         touch second; printf '%s\\n' '{event}'"
    );
    let worker = json!({
        "step": "worker",
        "prompt": "Work.",
        "summary": true,
        "agent": "adapter:mute",
        "provider": "none",
        "model": "ACT",
    });
    let run = Run::short(json!({"steps": [worker, deliver]}), json!({}))
        .with("environment", json!({"variables": {"ACT": script}}));
    let run = target.submit(&forge.with_repository(run));
    target.log_of_success(&run);
    let pull = &forge.pull_requests()[1];
    assert_eq!(pull["title"], "feat(cli): greet by name");
    let body = pull["body"].as_str().unwrap();
    assert!(
        body.starts_with("## Why\n> Users asked.\n\n- [x] Tested\n\n"),
        "{body}"
    );
    let message = forge.shell(&format!(
        "git fetch -q $URL zeroshot/{}; git log -1 --format=%b FETCH_HEAD",
        id(&run)
    ));
    let wrapped = format!(
        "{}\nGreetings\n\nZeroshot-Run: ",
        ["Greetings"; 7].join(" ")
    );
    assert!(message.starts_with(&wrapped), "{message}");
    forge.assert_no_violations(&[]);
}
