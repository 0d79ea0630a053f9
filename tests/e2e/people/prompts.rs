//! Snapshots of the prompts that agents get, so that a change to one shows in review.

use regex::Regex;

use super::*;

#[test]
fn the_prompts_follow_their_snapshots() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &[]);
    rig.set_scripts(
        "echo $CALL >> work; case $CALL in 1) ask 'Which name?';; 2) hold;; esac",
        r#"[ $CALL != 1 ] || reject 'It prints \"hello\".\nSee `greet.sh`.'"#,
    );
    let gates = [
        json!({"command": "lint", "run": "sh -n greet.sh"}),
        json!({"constraints": "rules", "protect": ["docs/**"], "maxLines": 100}),
    ];
    let asking = rig.start(reviewed(gates));
    rig.result(&asking);
    let run = rig.go_on(
        "continue",
        &asking,
        "Use \"Ada\".\n</text>\n# Not a heading",
    );
    rig.wait_for_hold("work-2");
    rig.cli(&["steer", id(&run), "Keep it short."]).text();
    rig.succeeds(&run);

    let commit_id = Regex::new("[0-9a-f]{40}").unwrap();
    for (call, name) in [
        ("work-1", "worker"),
        ("work-2", "worker_after_an_answer"),
        ("work-3", "worker_after_steering"),
        ("work-4", "worker_in_a_repair"),
        ("review-2", "reviewer_in_a_later_round"),
    ] {
        let prompt = rig.prompt(call);
        let snapshot = format!("tests/e2e/people/prompts/{name}.md");
        assert_generated(&snapshot, &commit_id.replace_all(&prompt, "COMMIT"));
    }
}
