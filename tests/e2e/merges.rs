//! Who may merge with the team's Git credentials, and whose approval counts.

use crate::on_forges;
use crate::support::forge::{Forge, looping};
use crate::support::graph::profile_run;
use crate::support::*;

const MEMBER: &str = "--scope runs:submit,runs:read,runs:control,profiles:write,connections:write \
    --connection git,anthropic";
const FORBIDDEN: &str = "auth.forbidden";

on_forges!([gitea, github, gitlab]: the_submitters_own_approval_does_not_count);

/// A target that stores the forge's token as the team's.
fn target_with_token(forge: &Forge) -> Target {
    let target = forge.target(&[]);
    let login =
        json!({"GIT_USERNAME": "writer", "GIT_PASSWORD": forge.token, "GIT_HOST": forge.url});
    target.set_connection("git", login);
    target
}

fn delivering(forge: &Forge, script: &str, delivery: &str) -> Run {
    forge.aim(looping(script, json!({"deliver": delivery})))
}

fn run_of_profile(name: &str, run: &Run) -> Value {
    let mut params = profile_run(name);
    params["source"] = run.0["submission"]["source"].clone();
    params["initialInput"] = json!({"task": "Work."});
    params
}

#[test]
fn a_member_merges_with_the_teams_credentials_only_through_an_admins_profile() {
    let forge = Forge::start("github");
    let target = target_with_token(&forge);
    // What is accepted stays in the queue.
    target
        .local(&["team", "set", "default", "--max-running", "0"])
        .text();
    let mut ada = target.socket_for(&format!("ada {MEMBER}"));
    let merging = || delivering(&forge, "touch new", "merge");
    let of_profile = |name| run_of_profile(name, &merging());

    ada.refuses(
        "run/submit",
        &merging().0,
        FORBIDDEN,
        "team set default --any-delivery",
    );
    ada.call(
        "run/submit",
        &delivering(&forge, "touch new", "pull_request").0,
    );
    ada.call("run/submit", &merging().preferring_sent_secrets().0);
    let admins_run = target.submit(&merging());
    ada.call("run/force", &admins_run);
    ada.refuses(
        "run/resume",
        &admins_run,
        FORBIDDEN,
        "a profile that an admin set",
    );

    let mut own = merging().as_profile("ship");
    ada.call("profile/set", &own);
    ada.refuses(
        "profile/run",
        &of_profile("ship"),
        FORBIDDEN,
        "have an admin read `ship`",
    );
    target.set_profile("ship", &merging());
    ada.call("profile/run", &of_profile("ship"));
    own["scope"] = json!("user");
    ada.call("profile/set", &own);
    let mut of_own = of_profile("ship");
    of_own["profile"]["scope"] = json!("user");
    ada.refuses("profile/run", &of_own, FORBIDDEN, "--profile org:NAME");
    let mut with_hook = of_profile("ship");
    with_hook["environment"] = json!({"startup": ":"});
    ada.refuses("profile/run", &with_hook, FORBIDDEN, "cannot be replaced");

    // Her own model key is fine, and her own address for the model is not.
    let steps = json!([{"step": "worker", "prompt": "Work."}, {"deliver": "merge"}]);
    let text = json!({"agent": "claude", "model": "m", "steps": steps}).to_string();
    let process = ada.call("profile/check", &json!({"text": text}))["process"].take();
    let by_agent = merging()
        .with("graph", process["graph"].clone())
        .with("runtime", process["runtime"].clone());
    target.set_profile("agent", &by_agent);
    let mut with_key = of_profile("agent");
    with_key["connections"] = json!({"anthropic": {"ANTHROPIC_API_KEY": "own"}});
    let mut with_url = with_key.clone();
    with_url["connections"]["anthropic"]["ANTHROPIC_BASE_URL"] = json!("http://own.invalid");
    ada.refuses(
        "profile/run",
        &with_url,
        FORBIDDEN,
        "`anthropic` must be the team's",
    );
    ada.call("profile/run", &with_key);

    // Nor can she get verdicts from her own address, and resume with the team's connections.
    let teams = json!({"ANTHROPIC_API_KEY": "team", "ANTHROPIC_BASE_URL": "http://team.invalid"});
    let own_git = json!({"GIT_USERNAME": "ada", "GIT_PASSWORD": "own", "GIT_HOST": forge.url});
    ada.call(
        "connection/set",
        &json!({"scope": "user", "key": "git", "values": own_git}),
    );
    with_url["submissionKey"] = json!("with her own credentials");
    let swayed = ada.call("profile/run", &with_url);
    ada.call("run/force", &swayed);
    ada.call("connection/delete", &json!({"scope": "user", "key": "git"}));
    target.set_connection("anthropic", teams);
    ada.refuses(
        "run/resume",
        &swayed,
        FORBIDDEN,
        "`anthropic` must be the team's",
    );

    target
        .local(&["team", "set", "default", "--any-delivery"])
        .text();
    ada.call("run/submit", &merging().0);
    target
        .local(&["team", "set", "default", "--default-delivery"])
        .text();
    ada.refuses(
        "run/submit",
        &merging().0,
        FORBIDDEN,
        "a profile that an admin set",
    );
}

fn the_submitters_own_approval_does_not_count(forge: Forge) {
    let approve = |login: &str| match forge.gitea() {
        Some(gitea) => {
            let path = "/repos/acme/app/pulls/1/reviews";
            gitea.call_as(login, "POST", path, json!({"event": "APPROVED"}))
        }
        None => forge.control(json!({"do": "approve", "number": 1, "author": login})),
    };
    let [submitters_login, colleague] = match forge.gitea() {
        Some(gitea) => {
            gitea.call(
                "PUT",
                "/collaborators/stranger",
                json!({"permission": "write"}),
            );
            let rule = json!({"rule_name": "main", "required_approvals": 1});
            gitea.call("POST", "/branch_protections", rule);
            ["stranger", "acme"]
        }
        None => {
            forge.control(json!({"do": "configure", "approval": true}));
            ["pusher", "writer"]
        }
    };
    let target = target_with_token(&forge);
    let merging = delivering(&forge, "touch new", "merge");
    target.set_profile("ship", &merging);

    // On Gitea the key is named like the account. Elsewhere another key of that name records it.
    let name = if forge.gitea().is_some() {
        "Stranger"
    } else {
        "ada"
    };
    if forge.gitea().is_none() {
        target.key_for(&format!(
            "ada --scope runs:read --forge-user {submitters_login}"
        ));
    }
    let mut submitter = target.socket_for(&format!("{name} {MEMBER}"));
    let first = submitter.call("profile/run", &run_of_profile("ship", &merging));
    assert_eq!(
        target.local(&["status", id(&first)]).json()["submitter"],
        name
    );
    target.logs(&first).until_start("The pull request is ");
    target.socket().call("run/force", &first);

    // Who submitted the task counts, and not who resumed it.
    let run = target.local(&["resume", id(&first)]).json_run();
    approve(submitters_login);
    target.logs(&run).until(&format!(
        "deliver waits: the pull request has 0 of 1 required approvals; that of the submitter, {name}, does not count."
    ));
    assert_eq!(forge.pulls()[0]["state"], "open");
    approve(colleague);
    target.log_of_success(&run);
    assert_eq!(forge.pulls()[0]["state"], "merged");
    assert_has(&forge.pulls()[0]["body"], &format!("Submitted by {name}."));
    let receipt = target
        .local(&["receipt", "show", "--text", id(&run)])
        .text();
    assert_has(receipt, &format!("submitter {name}, resumed by admin"));
}

#[test]
fn the_submitters_approval_may_be_the_code_owners_so_it_blocks_the_merge() {
    let forge = Forge::start("github");
    forge.control(json!({"do": "configure", "approval": true, "codeOwners": true}));
    let target = target_with_token(&forge);
    let merging = delivering(&forge, "touch new", "merge");
    target.set_profile("ship", &merging);
    let mut submitter = target.socket_for(&format!("pusher {MEMBER}"));
    let run = submitter.call("profile/run", &run_of_profile("ship", &merging));
    let mut log = target.logs(&run);
    log.until_start("The pull request is ");

    for login in ["pusher", "writer"] {
        forge.control(json!({"do": "approve", "number": 1, "author": login}));
    }
    log.until_start("deliver waits: the branch needs a code owner's approval");
    assert_eq!(forge.pulls()[0]["state"], "open");
}
