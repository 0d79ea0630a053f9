"""Tests the pages for triggers, notifications and merge plans, and how runs link to them."""

import re

import pytest
from playwright.sync_api import expect

from processes import Forge, Receiver, Target

PASSING_STEPS = [{"step": "work", "run": "true"}]
MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 375, "height": 812}


@pytest.fixture
def forge(home):
    return Forge(home)


@pytest.fixture
def forge_target(ui, home, forge):
    """A target that can use the forge. The UI is signed in to it as the admin."""
    target = Target(home, *forge.target_flags)
    forge.store_login(target)
    ui.sign_in(target.origin, target.admin_key)
    return target


def test_a_schedule_is_fired_paused_resumed_and_removed(admin, page, home, target):
    admin.link("Triggers").click()
    expect(page.get_by_text("zeroshot trigger set")).to_be_visible()
    target.set_profile("chores", [{"step": "work", "run": home.gate().wait}])
    flags = ["--profile=chores", f"--repository={home.remote}", f"--task={MARKUP}"]
    for name in ["other", "yearly"]:
        target.cli("trigger", "set", name, "--cron=30 4 1 6 *", "--time-zone=Asia/Tokyo", *flags)
    page.reload()
    page.get_by_role("searchbox").fill("tokyo YEAR")
    expect(admin.rows("Triggers")).to_have_text([re.compile(r"yearlyCron 30 4 1 6 \* in Asia")])

    admin.link("yearly").click()
    expect(admin.region("Task")).to_contain_text(MARKUP)
    expect(admin.region("Next times").get_by_role("listitem")).to_have_count(5)
    admin.button("Fire now").click()
    page.get_by_role("status").get_by_role("link").click()
    admin.fact("Trigger").get_by_role("link", name="yearly").click()
    expect(admin.rows("History")).to_have_count(1)
    admin.button("Fire now").click()
    expect(page.get_by_role("alert")).to_contain_text("was still going")

    admin.button("Pause").click()
    expect(page.get_by_text("Paused", exact=True)).to_be_visible()
    admin.button("Resume").click()
    expect(admin.region("Next times")).to_be_visible()
    admin.button("Remove…").click()
    admin.button("Remove").click()
    expect(admin.rows("Triggers").get_by_role("link")).to_have_text(["other"])
    page.go_back()
    expect(page.get_by_text("No such trigger")).to_be_visible()


def test_a_labels_history_links_to_the_issue_and_explains_a_skip(ui, page, forge, forge_target):
    forge_target.set_profile("fix", PASSING_STEPS)
    flags = ["--profile=fix", f"--repository={forge.url}", f"--label={MARKUP}"]
    trigger = forge_target.cli("trigger", "set", "fix", *flags)
    issue = forge.control("issue", title="Totals are wrong")
    forge.control("label", number=issue["number"], name=MARKUP, author="reader")

    ui.open("triggers/fix")
    expect(ui.region("Webhook")).to_contain_text(trigger["webhookUrl"])
    ui.button("Fire now").click()
    expect(ui.rows("History")).to_contain_text([re.compile("Skipped.*<img.*write access")])
    expect(ui.rows("History").get_by_role("link")).to_have_attribute("href", issue["url"])

    ui.button("Sign out").click()
    ui.enter_key(forge_target.create_key("viewer", "runs:read")["key"])
    expect(ui.rows("History")).to_have_count(1)
    expect(page.locator(".heading").get_by_role("button")).to_have_count(0)


def test_a_receiver_is_tested_and_removed_on_a_phone(admin, page, home, target):
    receiver = Receiver(home, status=503)
    target.call("notify/set", name="ops", url=f"{receiver.origin}/secret-path")
    page.set_viewport_size(PHONE)
    expect(admin.sections()).to_have_text(["Runs", "Queue", "Plans", "Triggers"])
    admin.button("More").click()
    admin.link("Notifications").click()
    expect(admin.sections()).to_have_count(4)

    admin.button("Test ops").click()
    expect(page.get_by_role("alert")).to_contain_text("503")
    expect(admin.rows("Receivers")).to_contain_text([re.compile(f"Failing.*{receiver.origin}")])
    assert "secret-path" not in page.content()
    admin.expect_no_sideways_scroll()
    receiver.status = 200
    admin.button("Test ops").click()
    expect(admin.rows("Receivers")).to_contain_text(["Active"])

    admin.button("Remove ops").click()
    admin.button("Remove").click()
    expect(page.get_by_text("No receivers")).to_be_visible()


def test_a_plan_is_drawn_followed_and_stopped(ui, page, forge, forge_target):
    forge_target.call("team/set", name="default", maxRunning=0)
    steps = [*PASSING_STEPS, {"command": "check", "run": "true"}, {"deliver": "merge"}]
    forge_target.set_profile("ship", steps)
    needs = {"schema": [], "api": ["schema"], "docs": ["schema"], "release": ["api", "schema"]}
    forge_target.submit_plan(MARKUP, forge, "ship", needs)

    ui.link("Queue").click()
    waiting = ui.rows("Waiting runs")
    expect(waiting.locator("[data-name=Place]")).to_have_text(["1", *["Blocked"] * 3])
    expect(waiting.last).to_contain_text(re.compile("Waits for .*api"))
    ui.link("Plans").click()
    expect(ui.rows("Plans")).to_contain_text(["4 runs: 1 queued, 3 blocked"])
    ui.link(MARKUP).click()
    expect(ui.node("api")).to_contain_text("Blocked: waits for schema")
    left = {name: ui.node(name).bounding_box()["x"] for name in needs}
    assert left["schema"] < left["api"] == left["docs"] < left["release"]

    ui.node("release").click()
    expect(ui.outcome).to_contain_text("Waiting for 2 other runs")
    expect(ui.notices.get_by_role("listitem").filter(has_text="schema")).to_contain_text("Queued")
    ui.fact("Plan").get_by_role("link").click()
    page.set_viewport_size(PHONE)
    ui.expect_no_sideways_scroll()
    ui.button("Stop…").click()
    ui.button("Stop the plan").click()
    expect(page.get_by_text("4 runs: 4 stopped")).to_be_visible()
    expect(ui.node("api").get_by_text("After schema")).to_be_visible()
    expect(ui.button("Stop…")).to_have_count(0)
