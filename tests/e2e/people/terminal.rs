//! Answering and approving on the terminal that follows a run.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

/// Runs a command on a pseudo-terminal. Its first argument is a JSON list of pairs: a text to wait
/// for, and the keys to type then.
const TYPIST: &str = r#"
import json, os, pty, signal, sys, time
signal.alarm(90)
dialog, unread = json.loads(sys.argv[1]), b""
def read(terminal):
    global unread
    output = os.read(terminal, 4096)
    unread += output
    if dialog and dialog[0][0].encode() in unread:
        time.sleep(0.3)  # Faster keys count as pasted.
        os.write(terminal, dialog.pop(0)[1].encode())
        unread = b""
    return output
pty.spawn(sys.argv[2:], read)
sys.exit(f"not asked: {dialog}" if dialog else 0)
"#;
const VERDICT_PROMPT: &str = "or Enter to leave it:";
const MORE_PROMPT: &str = "or press Enter to send:";

/// Returns what the command shows on a terminal at which someone types the `dialog`.
fn converse(rig: &Rig, zeroshot: &Command, dialog: &[(&str, &str)]) -> String {
    let mut terminal = rig.on_target(python());
    rig.machine
        .as_user(&mut terminal)
        .envs([("TERM", "xterm"), ("NO_COLOR", "1")]);
    terminal.args(["-c", TYPIST, &json!(dialog).to_string()]);
    let shown = terminal
        .arg(zeroshot.get_program())
        .args(zeroshot.get_args())
        .text();
    shown.replace('\r', "")
}

locally_and_on_a_target!(a_question_and_an_approval_are_settled_while_following);

fn process() -> Value {
    reviewed([json!({"approve": "release", "prompt": "May this go out?", "self": true})])
}

fn a_question_and_an_approval_are_settled_while_following(rig: Rig) {
    rig.set_scripts(
        "echo $CALL >> work; [ $CALL != 1 ] || ask 'Which name?'",
        "",
    );
    let dialog = [
        ("Type your answer", "Use Ada.\n\n    Or Bo.\n"),
        (MORE_PROMPT, "\n"),
        (VERDICT_PROMPT, "diff\n"),
        (VERDICT_PROMPT, "reject Add a line.\n"),
        (MORE_PROMPT, "\n"),
        (VERDICT_PROMPT, "approve\n"),
    ];
    let shown = converse(&rig, &rig.run(process()), &dialog);
    for part in ["Which name?", "May this go out?", "+1\n+2\n"] {
        assert_contains(&shown, part);
    }
    let (_, result) = shown.split_once("Succeeded").expect(&shown);
    for part in [
        "tokens",
        "Summary 3.",
        "+3     -0  work",
        "✓ code  accepted",
        "✓ release  accepted by ",
        "zeroshot deliver",
        "zeroshot continue",
    ] {
        assert_contains(result, part);
    }
    assert_contains(rig.prompt("work-2"), "Use Ada.\n\n    Or Bo.");
    assert_contains(rig.prompt("work-3"), "Add a line.");
}

#[test]
fn nothing_but_the_word_approve_approves() {
    let remote = Remote::new();
    let rig = Rig::local(&remote);
    let run = rig.start(process());
    let waiting = rig.wait_for_inbox::<1>();
    let (end_of_input, interrupt) = ("\x04", "\x03");
    for dialog in [
        &[
            (VERDICT_PROMPT, "y\n"),
            (VERDICT_PROMPT, "\n"),
            ("zeroshot reject", interrupt),
        ][..],
        &[
            (VERDICT_PROMPT, end_of_input),
            ("zeroshot reject", interrupt),
        ],
        &[(VERDICT_PROMPT, "approve\x03")],
    ] {
        converse(&rig, &rig.cli(&["watch", id(&run)]), dialog);
        assert_eq!(rig.inbox(), waiting);
    }
}

#[test]
fn a_follower_without_a_terminal_is_told_of_an_approval() {
    let remote = Remote::new();
    let rig = Rig::local(&remote);
    let mut run = rig.run(process());
    let mut follower = Daemon(
        run.stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let mut notes = BufReader::new(follower.0.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let approve = notes
        .find(|line| line.contains("zeroshot approve"))
        .unwrap();
    rig.cli(&Vec::from_iter(approve.split_whitespace().skip(1)))
        .text();
    assert!(follower.0.wait().unwrap().success());
}
