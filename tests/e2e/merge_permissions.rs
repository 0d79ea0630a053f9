//! Who may merge with the team's Git credentials, and whose approval counts.

use crate::on_forges;
use crate::support::forge::{Forge, repair_loop};
use crate::support::graph::profile_run;
use crate::support::*;

const MEMBER: &str = "--scope runs:submit,runs:read,runs:control,profiles:write,connections:write \
    --connection git";
const FORBIDDEN: &str = "auth.forbidden";

on_forges!([gitea, github, gitlab]: the_submitters_own_approval_does_not_count);

/// Starts a target that stores the forge's token as the team's Git credentials.
fn target_with_token(forge: &Forge) -> Target {
    let target = forge.target(&[]);
    let login =
        json!({"GIT_USERNAME": "writer", "GIT_PASSWORD": forge.token, "GIT_HOST": forge.url});
    target.set_connection("git", login);
    target
}

fn delivering(forge: &Forge, script: &str, delivery: &str) -> Run {
    forge.with_repository(repair_loop(script, json!({"deliver": delivery})))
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
    // Accepted runs stay in the queue, because this test only checks admission.
    target
        .client(&["team", "set", "default", "--max-running", "0"])
        .text();
    let mut ada = target.socket_for(&format!("ada {MEMBER}"));
    let merging = || delivering(&forge, "touch new", "merge");
    let of_profile = |name| run_of_profile(name, &merging());

    ada.assert_refused(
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
    ada.assert_refused(
        "run/resume",
        &admins_run,
        FORBIDDEN,
        "a profile that an admin set",
    );

    let mut own = merging().as_profile("ship");
    ada.call("profile/set", &own);
    ada.assert_refused(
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
    ada.assert_refused("profile/run", &of_own, FORBIDDEN, "--profile org:NAME");
    let mut with_hook = of_profile("ship");
    with_hook["environment"] = json!({"startup": ":"});
    ada.assert_refused("profile/run", &with_hook, FORBIDDEN, "cannot be replaced");

    // Ada may use her own model key, but not her own URL for the model.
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
    ada.assert_refused(
        "profile/run",
        &with_url,
        FORBIDDEN,
        "`anthropic` must be the team's",
    );
    ada.call("profile/run", &with_key);

    // Ada also cannot get verdicts from her own URL, and then resume with the team's connections.
    let teams_values =
        json!({"ANTHROPIC_API_KEY": "team", "ANTHROPIC_BASE_URL": "http://team.invalid"});
    let own_git = json!({"GIT_USERNAME": "ada", "GIT_PASSWORD": "own", "GIT_HOST": forge.url});
    ada.call(
        "connection/set",
        &json!({"scope": "user", "key": "git", "values": own_git}),
    );
    with_url["submissionKey"] = json!("with her own credentials");
    let redirected = ada.call("profile/run", &with_url);
    ada.call("run/force", &redirected);
    ada.call("connection/delete", &json!({"scope": "user", "key": "git"}));
    target.set_connection("anthropic", teams_values);
    let mut ada = target.socket_for(&format!("ada {MEMBER},anthropic"));
    ada.assert_refused(
        "run/resume",
        &redirected,
        FORBIDDEN,
        "`anthropic` must be the team's",
    );

    target
        .client(&["team", "set", "default", "--any-delivery"])
        .text();
    ada.call("run/submit", &merging().0);
    target
        .client(&["team", "set", "default", "--default-delivery"])
        .text();
    ada.assert_refused(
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

    // On Gitea the key has the same name as the forge account. On the fake forges, another key with
    // the same name records the account through `--forge-user`.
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
        target.client(&["status", id(&first)]).json()["submitter"],
        name
    );
    target.logs(&first).until_prefix("The pull request is ");
    target.socket().call("run/force", &first);

    // The submitter is the user who submitted the first run, and not the one who resumed it.
    let run = target.client(&["resume", id(&first)]).json_run_id();
    approve(submitters_login);
    target.logs(&run).until(&format!(
        "deliver waits: the pull request has 0 of 1 required approvals; \
         that of the submitter, {name}, does not count."
    ));
    assert_eq!(forge.pull_requests()[0]["state"], "open");
    approve(colleague);
    target.log_of_success(&run);
    assert_eq!(forge.pull_requests()[0]["state"], "merged");
    assert_contains(
        &forge.pull_requests()[0]["body"],
        &format!("Submitted by {name}."),
    );
    let receipt = target
        .client(&["receipt", "show", "--text", id(&run)])
        .text();
    assert_contains(receipt, &format!("submitter {name}, resumed by admin"));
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
    log.until_prefix("The pull request is ");

    for login in ["pusher", "writer"] {
        forge.control(json!({"do": "approve", "number": 1, "author": login}));
    }
    log.until_prefix("deliver waits: the branch needs a code owner's approval");
    assert_eq!(forge.pull_requests()[0]["state"], "open");
}
