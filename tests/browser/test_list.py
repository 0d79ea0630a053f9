"""Tests the list of runs and the queue."""

from playwright.sync_api import expect

import scenario

PASSING_STEPS = [{"step": "work", "run": "true"}]


def test_the_list_says_what_needs_a_person_and_why(admin, page, home, target):
    home.script_agent(
        {
            "when": ["Judge."],
            "answer": scenario.verdict("rejected", "It has no test."),
            "cost": None,
        }
    )
    target.finish(PASSING_STEPS, title="Fine")
    write = {"step": "work", "run": "echo 1 > new"}
    target.finish(
        [write, {"review": "code", "prompt": "Judge."}], title="Disputed", model="house-model"
    )
    target.call("team/set", name="default", maxRunning=0)
    target.submit(PASSING_STEPS, title="Late")

    expect(admin.rows("Runs")).to_contain_text(["next in the queue", "Rejected", "Succeeded"])
    expect(admin.rows("Runs").nth(1).locator("[data-name=Cost]")).to_have_text("unknown")
    needs_a_person = admin.region("Needs a person").get_by_role("listitem")
    expect(needs_a_person).to_contain_text(["It has no test."])
    expect(needs_a_person).to_have_count(1)

    admin.link("Queue").click()
    expect(admin.rows("Teams")).to_contain_text(["paused"])
    expect(admin.rows("Waiting runs")).to_contain_text(["1Late"])

    page.go_back()
    needs_a_person.get_by_role("link").click()
    admin.button("Discard…").click()
    admin.button("Discard").click()
    expect(admin.notices).to_contain_text("It cannot be resumed.")
    expect(admin.region("What changed")).to_contain_text("workspace was discarded")
    admin.link("Runs").click()
    expect(admin.rows("Runs")).to_have_count(3)
    expect(needs_a_person).to_have_count(0)


def test_the_list_is_searched_and_filtered_while_it_grows(admin, page, target):
    target.finish(PASSING_STEPS, title="Export orders")
    broken = target.finish([{"step": "work", "run": "false"}], title="Export users")
    target.finish(PASSING_STEPS, title="Import orders")
    titles = admin.rows("Runs").get_by_role("link")
    search = page.get_by_role("searchbox")

    search.fill("export")
    expect(titles).to_have_text(["Export users", "Export orders"])
    target.finish(PASSING_STEPS, title="Export prices")
    expect(titles).to_have_text(["Export prices", "Export users", "Export orders"])
    expect(search).to_be_focused()

    page.get_by_label("State").select_option("succeeded")
    page.reload()
    expect(titles).to_have_text(["Export prices", "Export orders"])
    search.fill(broken[-8:])
    admin.link("Clear the filters").click()
    expect(titles).to_have_count(4)
    search.fill(broken[-8:])
    expect(titles).to_have_text(["Export users"])


def test_an_old_run_that_needs_a_person_shows_above_the_first_page(admin, page, target):
    target.finish([{"step": "work", "run": "false"}], title="Forgotten")
    target.call("team/set", name="default", maxRunning=0)
    checked = target.call("profile/check", text="steps: [{step: work, run: 'true'}]")["process"]
    common = {"graph": checked["graph"], "runtime": checked["runtime"], "title": "Newer"}
    for key in range(50):
        submission = common | {"initialInput": {"task": "Work."}, "submissionKey": str(key)}
        target.call("run/submit", submission=submission)

    page.reload()
    expect(admin.rows("Runs")).to_have_count(50)
    expect(admin.region("Needs a person")).to_contain_text("Forgotten")
    admin.button("Show older runs").click()
    expect(admin.rows("Runs").nth(50)).to_contain_text("Forgotten")


def test_a_run_that_is_stopped_in_the_queue_shows_no_error(admin, page, target):
    target.call("team/set", name="default", maxRunning=0)
    admin.open(f"runs/{target.submit(PASSING_STEPS)}")
    expect(admin.outcome).to_contain_text("next in the queue")
    admin.button("Stop…").click()
    admin.button("Stop the run").click()
    expect(admin.outcome).to_contain_text("Stopped")
    expect(admin.region("Timeline")).to_contain_text("No node has begun.")
    expect(admin.region("What changed")).to_contain_text("No change was recorded for the run")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_link_to_an_unknown_run_shows_a_message(admin, page):
    admin.open("runs/01a2cf4e-8a4f-7186-a6fe-4faaa62f232d")
    expect(page.get_by_text("No such run")).to_be_visible()
