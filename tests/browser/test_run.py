"""Tests a run's page: following it live, replaying it, and stopping and resuming it."""

import json
import re

from playwright.sync_api import expect

import scenario
from processes import Forge, Target

SELECT_TEXT = "(element) => getSelection().selectAllChildren(element)"


def test_a_live_run_is_followed_through_rejection_and_repair(admin, page, home, target):
    gates = {name: home.gate(name) for name in ["write", "reject", "repair"]}
    home.script_agent(*scenario.turns(**{name: gate.wait for name, gate in gates.items()}))
    run = target.submit(scenario.steps(), title=scenario.TITLE, task=scenario.TASK)
    expect(admin.rows("Runs")).to_contain_text(["At work: worker."])
    admin.link(scenario.TITLE).click()
    admin.expect_nodes(worker="running", code="unreached")

    gates["write"].open()
    admin.expect_nodes(worker="done", acceptance="accepted", code="running")
    gates["reject"].open()
    admin.expect_nodes(worker="running", code="rejected")
    expect(admin.region("Graph")).to_contain_text("round 2 of 5")
    expect(admin.region("Objections")).to_contain_text(scenario.REJECTION_TEXT)

    admin.node("code").click()
    expect(admin.region("Reproduced failures")).to_contain_text(f"$ {scenario.REPRODUCTION}fails")
    expect(admin.region("Transcript")).to_contain_text("$ tail -n 4 orders.py")
    expect(admin.region("Usage")).to_contain_text("$0.14")
    prompt = admin.details.get_by_text("Prompt", exact=True)
    prompt.click()
    admin.details.locator("blockquote").evaluate(SELECT_TEXT)

    # The run continues without disturbing the open details, the focus or the selection.
    gates["repair"].open()
    expect(admin.outcome).to_contain_text("Succeeded")
    admin.expect_nodes(code="accepted", tests="accepted", deliver="accepted")
    expect(admin.details.get_by_text("Reject what a careful maintainer")).to_be_visible()
    expect(prompt).to_be_focused()
    assert page.evaluate("getSelection().toString()").startswith(scenario.REJECTION_TEXT)
    expect(admin.fact("Cost")).to_have_text("$1.05")

    admin.node("worker").click()
    expect(admin.region("What it changed").locator("[data-kind=removed]")).to_have_count(2)
    admin.details.get_by_text("Input", exact=True).click()
    expect(admin.details.locator(".data")).to_contain_text(scenario.REJECTION_MESSAGE)

    expect(admin.region("What was asked")).to_contain_text(scenario.TASK)
    expect(admin.region("What was done").locator("strong")).to_have_text("header row")
    expect(admin.region("Verdicts")).to_contain_text("Fields are quoted now.")
    files = admin.region("What changed").get_by_role("region", name="Files").locator(".name")
    expect(files).to_have_text(["orders.py", "test_orders.py"])
    expect(admin.button("Refresh")).to_have_count(0)
    with page.expect_download() as download:
        admin.button("Download").click()
    assert download.value.path().read_text() == target.output("diff", run)

    admin.link("Delivery").click()
    expect(admin.region("Delivery")).to_contain_text(f"zeroshot/{run}")
    expect(admin.region("Receipt")).to_contain_text("acceptance, code, tests")


def test_a_run_is_replayed_and_each_moment_has_a_link(admin, page, home, target):
    home.script_agent(*scenario.turns())
    run = target.finish(scenario.steps(), task=scenario.TASK)
    visits = target.call("run/moment", runId=run)["executions"]
    rejection = next(visit for visit in visits if visit["standing"] == "rejected")
    start = target.call("run/inspect", runId=run)["submittedAt"]
    admin.open(f"runs/{run}?tab=log")
    log = admin.region("Log")
    slider = page.get_by_role("slider", name="Moment")
    expect(log).to_contain_text("The run succeeded.")

    slider.fill(str(rejection["beganAt"] - start))
    admin.expect_nodes(worker="done", code="running", tests="unreached")
    expect(admin.replayed).to_contain_text("Running")
    expect(admin.replayed).to_contain_text("$0.41")
    expect(admin.outcome).to_contain_text("Succeeded")
    expect(log).to_contain_text("code started.")
    expect(log).not_to_contain_text("rejected")

    # A node's details show nothing that happened after the chosen moment.
    admin.node("code").click()
    expect(admin.details.get_by_text("Prompt", exact=True)).to_be_visible()
    expect(admin.region("Reproduced failures")).to_have_count(0)
    expect(admin.details).not_to_contain_text(scenario.REJECTION_TEXT)

    slider.fill(str(rejection["endedAt"] - start))
    expect(page).to_have_url(re.compile(f"at={rejection['endedAt']}"))
    page.reload()
    admin.expect_nodes(code="rejected")
    expect(admin.details).to_contain_text(scenario.REJECTION_TEXT)

    slider.press("Home")
    expect(admin.replayed).to_contain_text("Queued")
    admin.button("Next step").click()
    admin.expect_nodes(worker="running", code="unreached")
    slider.press("ArrowRight")
    admin.expect_nodes(worker="done")
    admin.button("Previous step").click()
    admin.expect_nodes(worker="running")

    admin.button("Go live").click()
    expect(admin.replayed).to_have_count(0)
    expect(page).not_to_have_url(re.compile("at="))

    # Advance the page's clock instead of waiting for the playback in real time.
    page.clock.install()
    admin.button("Play").click()
    page.clock.run_for(1000)
    expect(admin.replayed).to_contain_text("Running")
    admin.button("Pause").click()
    expect(admin.button("Play")).to_be_visible()
    paused = slider.input_value()
    page.clock.run_for(5000)
    expect(slider).to_have_value(paused)
    admin.button("Play").click()
    page.clock.run_for(30_000)
    expect(admin.replayed).to_have_count(0)
    expect(admin.button("Play")).to_be_visible()


def test_no_log_line_is_lost_or_repeated_across_a_restart(admin, page, home, target):
    first = home.gate("first")
    second = home.gate("second")
    # The long lines wrap, so the list cannot predict their height and must measure it.
    long_lines = "printf '%0900d.\\n' $(seq 60) >&2"
    parts = ["seq 1 150 >&2", first.wait, long_lines, "seq 151 300 >&2", second.wait]
    script = "; ".join([*parts, "seq 301 450 >&2"])
    run = target.submit([{"step": "count", "run": script}])
    admin.open(f"runs/{run}?tab=log")
    expect(admin.region("Log").get_by_text("150", exact=True)).to_be_visible()

    target.kill()
    expect(page.get_by_text("Reconnecting…")).to_be_visible()
    first.open()
    target.start()
    expect(admin.region("Log").get_by_text("300", exact=True)).to_be_visible()
    expect(page.get_by_text("Reconnecting…")).to_have_count(0)
    second.open()
    expect(admin.outcome).to_contain_text("Succeeded")
    expect(admin.region("Log")).to_contain_text("The run succeeded.")

    lines = admin.all_lines("Log")
    assert lines == target.log(run)
    assert [line for line in lines if line.isdigit()] == [str(n) for n in range(1, 451)]


def test_an_unresponsive_socket_is_replaced(ui, page, target):
    page.clock.install()
    ui.sign_in(target.origin, target.admin_key)
    with target.frozen():
        page.clock.run_for(60_000)
        expect(page.get_by_text("Reconnecting…")).to_be_visible()
    target.submit([{"step": "work", "run": "true"}], title="Afterwards")
    expect(ui.rows("Runs")).to_contain_text(["Afterwards"])
    expect(page.get_by_text("Reconnecting…")).to_have_count(0)


def test_a_patch_is_shown_when_it_is_recorded_after_its_step_ends(ui, page, home, target):
    gate = home.gate()
    is_recorded = False

    def hold_back_patches(socket):
        def forward(text):
            message = json.loads(text)
            if "patches" in message.get("result", {}) and not is_recorded:
                message["result"]["patches"] = []
            socket.send(json.dumps(message))

        socket.connect_to_server().on_message(forward)

    page.route_web_socket(re.compile("/ui/socket"), hold_back_patches)
    ui.sign_in(target.origin, target.admin_key)
    run = target.submit([{"step": "one", "run": "echo 1 > new"}, {"step": "two", "run": gate.wait}])
    ui.open(f"runs/{run}")
    ui.expect_nodes(two="running")
    ui.node("one").click()
    expect(ui.details.get_by_text("Command", exact=True)).to_be_visible()

    is_recorded = True
    gate.open()
    expect(ui.region("What it changed")).to_contain_text("new")


def test_a_step_shows_any_output_and_a_change_of_line_endings(admin, home, target):
    home.script_agent(
        {"do": [{"bash": r"sed -i '1s/$/\r/' README.md"}], "answer": {"signals": "up"}}
    )
    run = target.finish([{"step": "work", "prompt": "Work.", "output": {"signals": "string"}}])
    admin.open(f"runs/{run}?node=work")
    expect(admin.details.get_by_role("region", name="Output")).to_contain_text("signalsup")
    expect(admin.details.locator("[data-kind=added]")).to_have_text("1+# ShopCRLF")


def test_a_run_is_stopped_and_resumed(admin, page, home, target):
    gate = home.gate()
    steps = [{"step": "first", "run": "echo 1 > first"}, {"step": "second", "run": gate.wait}]
    run = target.submit(steps)
    admin.open(f"runs/{run}")
    admin.expect_nodes(first="done", second="running")
    admin.button("Stop…").click()
    admin.button("Stop the run").click()
    expect(admin.outcome).to_contain_text("Stopped")
    admin.expect_nodes(second="cancelled")

    gate.open()
    admin.button("Resume…").click()
    expect(admin.dialog.get_by_role("option")).to_contain_text(["Where it ended", "Before second"])
    admin.dialog.get_by_label("Time limit").fill("1h")
    admin.button("Resume").click()
    expect(admin.outcome).to_contain_text("Succeeded")
    admin.expect_nodes(first="done", second="done")
    admin.node("first").click()
    expect(admin.details).to_contain_text("first did not run again")

    admin.fact("Continues").get_by_role("link").click()
    expect(page).to_have_url(re.compile(run))
    expect(admin.link("another run")).to_be_visible()
    expect(admin.button("Resume…")).to_have_count(0)


def test_the_chosen_branch_is_expanded_and_its_error_is_reachable_by_keyboard(
    admin, page, home, target
):
    bug = {"output": None, "signals": {"answer": "bug"}, "diagnostic": None}
    home.script_agent({"answer": bug})
    cases = {
        "bug": [{"step": "fix", "run": "echo no compiler >&2; exit 3"}],
        "feature": [{"step": "build", "run": "true"}],
    }
    triage = {"ask": "triage", "prompt": "Which is it?", "answers": [*cases]}
    admin.open(f"runs/{target.finish([triage, {'branch': 'triage', 'cases': cases}])}")
    admin.expect_nodes(**{"triage": "done", "bug.fix": "errored"})
    expect(admin.node("feature.build")).to_be_hidden()
    expect(admin.region("Objections and errors")).to_contain_text("status 3")

    admin.node("triage").focus()
    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(admin.region("Transcript")).to_contain_text("no compiler")
    expect(admin.node("bug.fix")).to_be_focused()


def test_a_merge_that_waits_for_approval_needs_a_person(ui, home):
    forge = Forge(home)
    forge.require_approval()
    target = Target(home, *forge.target_flags)
    steps = [{"step": "work", "run": "echo 1 > new"}, {"command": "check", "run": "true"}]
    target.submit([*steps, {"deliver": "merge"}], *forge.run_flags, title="Held")
    ui.sign_in(target.origin, target.admin_key)

    needs_a_person = ui.region("Needs a person")
    expect(needs_a_person).to_contain_text("holds the merge")
    address = forge.url.replace(".git", "/pull/1")
    expect(needs_a_person.get_by_role("link", name="PR #1")).to_have_attribute("href", address)
    needs_a_person.get_by_role("link", name="Held").click()
    ui.expect_nodes(deliver="waiting")
    expect(ui.notices).to_contain_text("deliver needs a person")


def test_markup_from_agents_and_users_is_shown_as_text(admin, page, home, target):
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script><a href=javascript:alert(3)>"
    name = '<img src=x onerror=alert(4)> "é".html'
    actions = [{"say": markup}, {"write": name, "text": f"{markup}\n-- a\u202eb\n"}]
    home.script_agent(
        {"when": ["Judge."], "answer": scenario.verdict("rejected", markup)}, {"do": actions}
    )
    steps = [{"step": "worker", "prompt": markup}, {"review": "code", "prompt": "Judge."}]
    run = target.finish(steps, title=markup, task=markup)
    target.create_key(markup, "runs:read")
    page.set_viewport_size({"width": 390, "height": 800})

    for address, element, texts in [
        ("runs", admin.region("Needs a person"), [f"code: rejected: {markup}"]),
        ("keys", admin.rows("Keys").first, [markup]),
        ("audit", admin.rows("Audit log").first, [markup]),
        (f"runs/{run}", admin.region("What was asked"), [markup]),
        (f"runs/{run}", admin.region("Verdicts"), [markup]),
        (f"runs/{run}?tab=log", admin.region("Log"), [markup]),
        (f"runs/{run}", admin.region("Diff"), [markup, name, "-- a\u2039U+202E"]),
        (f"runs/{run}?node=worker", admin.region("Transcript"), [markup, name]),
        (f"runs/{run}?node=code", admin.details.locator("blockquote"), [markup]),
        (f"runs/{run}?node=<b>x</b>&at=<i>", admin.details, ["<b>x</b>", "No such node"]),
    ]:
        admin.open(address)
        for text in texts:
            expect(element).to_contain_text(text)
        expect(page.locator("main :is(img, script, [href^=javascript])")).to_have_count(0)
        admin.expect_no_sideways_scroll()
    expect(page).to_have_title(f"{markup} · Zeroshot")

    link = "async () => (await import('./lib/parts.js')).pullRequest('javascript:alert(1)')"
    assert page.evaluate(link) == "javascript:alert(1)"


def test_in_docker_the_hosts_that_a_run_asked_for_are_listed(ui, home):
    target = Target(home, runner="docker")
    step = {"step": "fetch", "run": "curl -s http://other.example.test >&2"}
    run = target.finish([step], environment={"network": ["api.example.test"]})
    ui.sign_in(target.origin, target.admin_key)
    ui.open(f"runs/{run}")
    expect(ui.region("Network")).to_contain_text("their models, and api.example.test.")
    expect(ui.rows("Hosts").locator("td")).to_have_text(["other.example.test", "refused"])


def test_waived_tests_are_listed_with_their_reasons(admin, home, target):
    report = """echo '<testsuite><testcase name="'$name'"/></testsuite>' >$ZEROSHOT_TEST_REPORT"""
    waives = [{"test": "old", "reason": "<b>The task</b> renames it."}]
    home.script_agent({"answer": scenario.verdict("accepted", "Good."), "waives": waives})
    steps = [
        {"step": "worker", "run": "touch renamed"},
        {"tests": "unit", "run": f"name=old; if [ -e renamed ]; then name=new; fi; {report}"},
        {"review": "code", "prompt": "Judge."},
    ]
    admin.open(f"runs/{target.finish(steps)}")
    cells = admin.rows("Waivers").locator("td")
    expect(cells).to_have_text(["old", "code", "<b>The task</b> renames it."])
