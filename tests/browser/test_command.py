"""Tests the `zeroshot ui` command with local runs, a named target and a copied database."""

import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from processes import Client

WRITE = [{"step": "write", "run": "echo written >&2; echo new > new.txt"}]


def test_the_ui_needs_its_access_code_and_keeps_the_code_out_of_the_history(ui, page, home):
    link = home.serve_ui()
    address, _, code = link.partition("#code=")
    for invalid_link in [address, f"{address}#code={'0' * len(code)}"]:
        page.goto(invalid_link)
        expect(page.get_by_text("This page needs its link")).to_be_visible()
        expect(page).to_have_url(address)
        expect(page.locator("body")).not_to_contain_text(str(home.work))

    page.goto(link)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert code not in f"{[entry['url'] for entry in history]} {page.context.storage_state()}"


def test_local_runs_are_started_followed_stopped_and_resumed(ui, page, home):
    gate = home.gate()
    local = Client(home)
    page.goto(home.serve_ui())
    expect(ui.sections()).to_have_text(["Runs", "Profiles", "Connections"])
    ui.open("profiles/new")
    script = f"echo waiting >&2; {gate.wait}; echo new > new.txt"
    page.get_by_label("Profile text").fill(f"steps: [{{step: write, run: '{script}'}}]")
    ui.button("Save").click()
    ui.dialog.get_by_label("Name", exact=True).fill("mine")
    page.keyboard.press("Enter")
    ui.button("Run…").click()
    ui.dialog.get_by_label("task", exact=True).fill("Write a file")
    ui.button("Start the run").click()

    ui.link("Log").click()
    expect(ui.region("Log")).to_contain_text("waiting")
    ui.button("Stop…").click()
    ui.button("Stop the run").click()
    expect(ui.outcome).to_contain_text("Stopped")
    gate.open()
    ui.button("Resume…").click()
    ui.button("Resume").click()
    expect(ui.outcome).to_contain_text("Succeeded")
    expect(ui.region("What changed")).to_contain_text("new.txt")
    assert (home.work / "new.txt").read_text() == "new\n"

    local.finish(WRITE, title="From the terminal")
    ui.link("Runs").click()
    expect(ui.rows("Runs")).to_contain_text(["From the terminal", "Succeeded", "Stopped"])


def test_a_named_target_is_followed_through_its_restart(ui, page, home, target):
    gate = home.gate()
    run = target.submit([{"step": "wait", "run": f"echo one >&2; {gate.wait}; echo two >&2"}])
    page.goto(home.serve_ui("--target=local"))
    expect(ui.button("Admin")).to_be_visible()
    ui.open(f"runs/{run}?tab=log")
    expect(ui.region("Log").get_by_text("one", exact=True)).to_be_visible()

    target.kill()
    expect(page.get_by_role("alert").first).to_be_visible()
    target.start()
    gate.open()
    expect(ui.outcome).to_contain_text("Succeeded")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(ui.region("Log")).to_contain_text("The run succeeded.")
    assert ui.all_lines("Log") == target.log(run)
    assert target.admin_key not in f"{page.context.storage_state()}"


def test_the_checker_keeps_working_after_invalid_unicode(ui, page, home):
    page.goto(home.serve_ui())
    ui.open("profiles/new")
    text = page.get_by_label("Profile text")
    text.evaluate(r"""(area) => {
        area.value = "\ud83d";
        area.dispatchEvent(new Event("input", { bubbles: true }));
    }""")
    expect(page.get_by_role("main")).to_contain_text("hex escape")
    text.fill("stepz: []")
    expect(page.get_by_role("main")).to_contain_text("`stepz`")


def test_a_copied_run_is_read_only(ui, page, home):
    run = Client(home).finish([*WRITE, {"command": "check", "run": "false"}], title="Sent to me")
    copy = home.directory / "copy"
    copy.mkdir()
    # The run's controller may still be closing the database, so a file copy could be inconsistent.
    original = home.directory / f".local/state/zeroshot/local/runs/{run}/zeroshot.sqlite"
    with closing(sqlite3.connect(original)) as database:
        database.execute("VACUUM INTO ?", [f"{copy}/zeroshot.sqlite"])

    page.goto(home.serve_ui(f"--file={copy}/zeroshot.sqlite"))
    expect(ui.sections()).to_have_text(["Runs"])
    ui.rows("Runs").get_by_role("link", name="Sent to me").click()
    ui.expect_nodes(write="done", check="rejected")
    expect(ui.region("What changed")).to_contain_text("new.txt")
    expect(page.locator(".heading").get_by_role("button")).to_have_text(["Copy link"])
    ui.node("write").click()
    expect(ui.region("Transcript")).to_contain_text("written")
