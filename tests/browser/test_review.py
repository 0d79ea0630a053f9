"""Tests answering, steering, approving, rejecting, continuing and delivering from the page."""

import re

from playwright.sync_api import expect

from processes import Client

WORKER = {"step": "worker", "prompt": "Work."}
RELEASE = {"approve": "release", "prompt": "May this **ship**?"}


def approval_loop(**rules):
    return [{"loop": "change", "rounds": 5, "steps": [WORKER, RELEASE | rules]}]


def writes(limit, *actions, **turn):
    """Returns a turn of the fake agent that writes a file with this limit."""
    text = f'"""Limits\nof the shop."""\nLIMIT = {limit}\n'
    return {"do": [{"write": "limits.py", "text": text}, *actions], **turn}


def additions(client, run):
    report = client.call("run/report", runId=run)
    return [(added["kind"], added["text"]) for added in report["additions"]]


def test_a_question_is_answered_and_the_work_is_steered_continued_and_delivered(
    admin, page, home, target
):
    check = home.gate("check")
    home.script_agent(
        writes(3, when=["Make it three."]),
        writes(2, when=["Make it two."]),
        writes(1, {"say": "Written."}, {"silent": home.gate().wait}, when=["Per day."]),
        {"question": "Is the limit per `day` or per week?"},
    )
    # The page sends no secrets, and a run that succeeds forgets those that the CLI has sent.
    target.cli(
        "connection",
        "set",
        "anthropic",
        "--json-stdin",
        stdin='{"ANTHROPIC_API_KEY": "dummy-model-key"}',
    )
    target.submit([WORKER, {"command": "check", "run": check.wait}], title="Limit orders")
    entry = admin.inbox_entry("Limit orders")
    expect(entry.locator("code")).to_have_text("day")
    expect(admin.rows("Runs")).to_contain_text(["Needs an answer"])
    expect(admin.region("Needs a person")).to_have_count(0)
    admin.button("Answer").click()
    expect(entry.get_by_role("alert")).to_contain_text("Write an answer first.")
    entry.get_by_label("Your answer").fill("Per day.")
    admin.button("Answer").click()
    admin.link("a new run").click()

    # The diff of a working run is read on request.
    expect(admin.region("What was asked")).to_contain_text(re.compile("admin answered.*Per day."))
    admin.node("worker").click()
    expect(admin.region("Transcript")).to_contain_text("Written.")
    admin.button("Refresh").click()
    expect(admin.region("What changed")).to_contain_text("LIMIT = 1")
    words = admin.reply.get_by_role("textbox")
    words.fill("Make it two.")
    admin.button("Steer").click()
    expect(admin.region("What was asked")).to_contain_text("admin steered the worker")
    expect(words).to_have_value("")

    # Words that come too late are refused and kept, and the run's end does not disturb them.
    admin.expect_nodes(check="running")
    words.fill("Make it three.")
    admin.button("Steer").click()
    expect(admin.reply.get_by_role("alert")).to_contain_text("No worker is running")
    words.focus()
    check.open()
    expect(admin.region("What changed")).to_contain_text("LIMIT = 2")
    expect(admin.button("Continue")).to_be_visible()
    expect(words).to_be_focused()
    expect(words).to_have_value("Make it three.")

    admin.button("Comment on limits.py, line 3").click()
    page.get_by_label("Your comment on limits.py, line 3").fill("Name the unit.")
    page.reload()
    admin.button("Continue").click()
    expect(admin.region("What changed")).to_contain_text("LIMIT = 3")
    expect(admin.outcome).to_contain_text("Succeeded")
    assert additions(target, admin.run_id()) == [
        ("answer", "Per day."),
        ("steering", "Make it two."),
        (
            "follow_up",
            "Make it three.\n\nIn `limits.py`, line 3:\n\n    LIMIT = 2\n\nName the unit.",
        ),
    ]

    admin.button("Deliver…").click()
    admin.dialog.get_by_label("Branch", exact=True).fill("limits")
    admin.button("Deliver").click()
    expect(admin.outcome).to_contain_text("Its branch is pushed.")
    assert "LIMIT = 3" in home.output("git", "-C", home.remote, "show", "limits:limits.py")


def test_a_verdict_is_given_only_on_the_files_that_were_shown(ui, page, home, target):
    repair = home.gate()
    home.script_agent(writes(2, {"silent": repair.wait}, when=["Too low."]), writes(1))
    ada = target.create_key("ada", "runs:read", "runs:approve", groups=["leads"])
    bob = target.create_key("bob", "runs:read", "runs:approve")
    run = target.submit(approval_loop(by=["admin", "group:leads"]), title="Limit orders")

    for key, explanation, buttons in [
        (bob["key"], "Only admin or group:leads may decide release.", []),
        (target.admin_key, "You are an author of this task", ["Reject"]),
    ]:
        ui.sign_in(target.origin, key)
        ui.open(f"runs/{run}")
        expect(ui.reply).to_contain_text(explanation)
        expect(ui.region("What changed")).to_contain_text("LIMIT = 1")
        expect(ui.reply.get_by_role("button")).to_have_text(buttons)
        ui.expect_nodes(release="waiting")
        expect(ui.node("release")).to_contain_text("a person")
        ui.button("Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()

    frames = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda text: frames.append(text)))
    ui.sign_in(target.origin, ada["key"])
    page.get_by_label("State").select_option("inbox")
    expect(ui.rows("Runs")).to_contain_text(["Needs approval"])
    ui.button("Review and decide").click()
    diff = ui.region("Diff")
    expect(diff.locator("[data-syntax=string]")).to_have_text(['"""Limits', 'of the shop."""'])
    ui.button("Comment on limits.py, line 3").click()
    comment = page.get_by_label("Your comment on limits.py, line 3")
    comment.fill("Fine by me.")

    # Someone else rejects the work, and it is repaired while Ada is still reading.
    target.call("run/reject", runId=run, words="Too low.")
    expect(ui.inbox_entry("Limit orders")).to_contain_text("It no longer waits.")
    repair.open()
    expect(ui.reply).to_contain_text("differ from those shown here")
    expect(ui.button("Approve")).to_have_count(0)
    expect(diff).to_contain_text("LIMIT = 1")
    expect(comment).to_be_focused()
    ui.button("Show the new change").click()
    expect(diff).to_contain_text("LIMIT = 2")
    [request] = target.call("inbox/list")["items"]
    ui.button("Approve").click()
    expect(ui.reply).to_contain_text("You approved release.")
    [approval] = [frame for frame in frames if "run/approve" in frame]
    assert f'"execution":"{request["execution"]}","tree":"{request["tree"]}"' in approval

    ui.inbox_entry("Limit orders").get_by_role("link").click()
    expect(ui.outcome).to_contain_text("Succeeded")
    expect(ui.region("Verdicts")).to_contain_text("accepted by ada")
    expect(ui.region("Verdicts")).to_contain_text("limits.py, line 3 of an earlier version")
    expect(ui.reply).to_have_count(0)


def test_a_local_run_is_reviewed_by_keyboard_at_a_phones_width(ui, page, home):
    home.script_agent(writes(3, when=["One more."]), writes(2, when=["Too low."]), writes(1))
    local = Client(home)
    run = local.submit(approval_loop(), title="Limit orders")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(home.serve_ui())
    ui.inbox_entry("Limit orders").get_by_role("link").press("Enter")
    expect(ui.notices.locator("strong")).to_have_text("ship")

    expect(ui.button("Comment on limits.py, line 1")).to_be_visible()
    ui.region("Diff").focus()
    for key in ["ArrowDown", "ArrowDown", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_label("Your comment on limits.py, line 3")).to_be_focused()
    page.keyboard.type("Too low.")
    page.keyboard.press("Escape")
    expect(ui.button("Comment on limits.py, line 3")).to_be_focused()
    expect(ui.reply.get_by_role("listitem")).to_contain_text("Too low.")
    ui.expect_no_sideways_scroll()
    ui.tab_to(ui.button("Reject"))
    page.keyboard.press("Enter")

    ui.button("Show the new change").press("Enter")
    expect(ui.region("Diff")).to_contain_text("LIMIT = 2")
    assert additions(local, run) == [
        ("rejection", "In `limits.py`, line 3:\n\n    LIMIT = 1\n\nToo low.")
    ]
    ui.tab_to(ui.button("Approve"))
    page.keyboard.press("Enter")
    expect(ui.outcome).to_contain_text("Succeeded")
    expect(ui.reply).to_be_focused()

    ui.reply.get_by_label("Ask for more").fill("--One more.")
    ui.button("Continue").press("Enter")
    expect(ui.outcome).to_contain_text("Needs approval")
    # Whether the page has read the diff before the worker's end depends on timing.
    page.reload()
    expect(ui.region("Diff")).to_contain_text("LIMIT = 3")
    ui.button("Approve").press("Enter")
    ui.button("Deliver…").press("Enter")
    ui.button("Deliver").press("Enter")
    expect(ui.outcome).to_contain_text("Its branch is pushed.")
