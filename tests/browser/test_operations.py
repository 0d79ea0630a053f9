"""Tests the pages for operators: all teams' runs, teams, servers and spend."""

import json
import re
import sys
import urllib.request

from playwright.sync_api import expect

from processes import PROJECT, Client

PASSING_STEPS = [{"step": "work", "run": "true"}]
AGENT_STEPS = [{"step": "work", "prompt": "Work."}]
MARKUP = "<img src=x> & co"
PHONE = {"width": 375, "height": 800}


def add_team(target, team, user):
    """Creates a team, and returns a client for its admin."""
    target.call("team/create", name=team)
    key = target.call("key/create", name=user, team=team, scopes=["admin"])["key"]
    return Client(target.home, ZEROSHOT_TARGET=target.origin, ZEROSHOT_API_KEY=key)


def column(ui, table, name):
    return ui.rows(table).locator(f"[data-name='{name}']")


def test_an_operator_sees_and_stops_the_runs_of_every_team(admin, page, home, target):
    payments = add_team(target, "payments", "ada")
    running = payments.submit([{"step": "work", "run": home.gate().wait}], title=MARKUP)
    payments.submit(PASSING_STEPS, f"--after={running}", title="Blocked")
    target.call("team/set", name="default", maxRunning=0)
    target.submit(PASSING_STEPS, title="Ours")
    team = page.get_by_label("Team", exact=True)

    admin.go_to("Queue")
    expect(column(admin, "Waiting runs", "Team")).to_have_text(["default", "payments"])
    expect(admin.rows("Waiting runs").get_by_role("link")).to_have_text(["Ours"])
    team.select_option("payments")
    expect(admin.rows("Teams")).to_have_text([re.compile("^payments")])
    expect(admin.rows("Waiting runs")).to_have_text([re.compile("Waiting for 1 other run")])
    admin.button("Stop Blocked").click()
    admin.button("Stop the run").click()
    expect(page.get_by_text("No run is waiting")).to_be_visible()

    admin.go_to("Runs")
    expect(column(admin, "Runs", "Team")).to_have_text(["default"])
    team.select_option(label="All teams")
    page.reload()
    expect(column(admin, "Runs", "Team")).to_have_text(["default", "payments", "payments"])
    expect(admin.rows("Runs").get_by_role("link")).to_have_text(["Ours"])
    page.set_viewport_size(PHONE)
    admin.expect_no_sideways_scroll()
    admin.button(f"Stop {MARKUP}").click()
    expect(admin.dialog).to_contain_text(f"{MARKUP} by ada of the team payments")
    admin.button("Stop the run").click()
    expect(column(admin, "Runs", "State")).to_have_text(["Queued", "Stopped", "Stopped"])

    admin.open("runs?team=paymnets")
    expect(page.get_by_role("alert")).to_contain_text("payments")


def test_an_operator_creates_a_team_and_edits_its_limits(admin, page, target):
    alert = admin.dialog.get_by_role("alert")
    field = admin.dialog.get_by_label

    def stored():
        return target.call("team/list")["teams"][1]

    admin.go_to("Teams")
    expect(admin.rows("Teams")).to_have_count(1)
    admin.button("New team").click()
    for name, error in [("default", "already exists"), ("pay ments", "a name")]:
        field("Name").fill(name)
        admin.button("Create").click()
        expect(alert).to_contain_text(error)
    field("Name").fill("payments")
    admin.button("Create").click()

    admin.button("Edit payments").click()
    target.call("team/set", name="payments", maxQueued=7)
    field("Running runs").fill("0")
    field("Daily cost").fill("12.5")
    field("Only these images").fill("python, ghcr.io/team/*")
    field("--allow-host").check()
    field("their own graphs").check()
    field("Only these profiles").fill("missing")
    admin.button("Save").click()
    expect(alert).to_contain_text("missing")
    field("Only these profiles").clear()
    admin.button("Save").click()
    row = admin.rows("Teams").last
    for text in ["paused", "python, ghcr.io/team/*", "operator's hosts", "may merge", "of $12.50"]:
        expect(row).to_contain_text(text)
    assert stored()["maxQueued"] == 7

    admin.button("Edit payments").click()
    field("Daily cost").clear()
    field("Only these images").clear()
    field("--allow-host").uncheck()
    admin.button("Save").click()
    expect(row).not_to_contain_text("of $12.50")
    assert not stored().keys() & {"dailyLimit", "images", "fixedNetwork"}
    assert stored()["anyDelivery"]


def test_servers_show_their_version_load_and_disk_use(admin, page, target):
    admin.go_to("Servers")
    server = target.call("server/list")["servers"][0]["report"]
    expect(admin.rows("Servers")).to_contain_text([f"Serving{server['host']}"])
    expect(column(admin, "Servers", "Version")).to_have_text(server["version"])
    expect(column(admin, "Servers", "Runs")).to_have_text(f"0 of {server['maxRuns']}")
    expect(column(admin, "Servers", "Disk used")).to_contain_text(re.compile(r"iB of [\d.]+ .iB"))
    expect(page.locator(".totals")).to_contain_text(re.compile(r"Database size[\d.]+ [KM]iB"))
    admin.expect_no_sideways_scroll()


def test_others_get_no_controls_that_would_be_refused(ui, page, target):
    payments = add_team(target, "payments", "ada")
    target.call("team/set", name="payments", maxRunning=0)
    payments.submit(PASSING_STEPS)
    payments.call("connection/set", key="database", scope="org", values={"URL": "hunter2"})
    controls = (
        page.get_by_role("main").get_by_role("button").or_(page.get_by_label("Team", exact=True))
    )

    ui.sign_in(target.origin, payments.variables["ZEROSHOT_API_KEY"])
    for route, table in [("runs?team=*", "Runs"), ("queue", "Waiting runs"), ("teams", "Teams")]:
        ui.open(route)
        expect(ui.rows(table)).to_have_count(1)
        expect(controls).to_have_count(0)
    ui.open("spend?by=team&team=default")
    expect(page.get_by_text("Nothing was spent")).to_be_visible()
    expect(page.get_by_label("Group by")).to_have_value("user")
    expect(controls).to_have_count(0)

    ui.button("Sign out").click()
    ui.enter_key(payments.call("key/create", name="bob", scopes=["runs:read"])["key"])
    ui.go_to("Connections")
    expect(ui.rows("Connections")).to_have_text(["databaseURLThe team"])
    expect(controls).to_have_count(0)


def test_spend_is_charted_and_tokens_with_no_price_are_never_free(admin, page, home, target):
    payments = add_team(target, "payments", MARKUP)
    home.script_agent({"cost": 1.5, "tokens": 1000})
    target.finish(AGENT_STEPS)
    payments.finish(AGENT_STEPS)
    home.script_agent({"cost": None, "tokens": 3000})
    payments.finish(AGENT_STEPS, model="house-model")
    days = admin.region("Cost by day").get_by_role("img").locator("> *")

    admin.go_to("Spend")
    expect(page.locator(".totals dd")).to_have_text(["at least $3.00", "5K", "3K"])
    expect(page.get_by_text(re.compile(r"the list prices of \w+ \d+, 20\d\d"))).to_be_visible()
    theirs = admin.rows("Spend by user").filter(has_text=MARKUP)
    expect(theirs).to_have_text(f"{MARKUP}paymentsat least $1.504,0003,000")
    expect(days).to_have_count(30)
    expect(days.first).to_have_attribute("title", re.compile("nothing$"))
    expect(days.and_(page.locator("[data-unpriced]"))).to_have_count(1)

    page.get_by_label("Period").select_option(label="Last 7 days")
    page.get_by_label("Team", exact=True).select_option("payments")
    admin.link("See which models").click()
    expect(column(admin, "Spend by model", "Cost")).to_have_text(["$1.50", "no price"])
    expect(days).to_have_count(7)
    page.set_viewport_size(PHONE)
    admin.expect_no_sideways_scroll()

    page.get_by_label("Group by").select_option("team")
    page.get_by_label("Team", exact=True).select_option("default")
    page.reload()
    expect(admin.rows("Spend by team")).to_have_text(["default$1.501,000"])
    expect(page.get_by_text("no price")).to_have_count(0)


def test_a_run_names_the_ci_job_that_submitted_it(admin, home, target):
    issuer = home.spawn(sys.executable, "-B", PROJECT / "tests/servers/issuer.py")
    url = issuer.stdout.readline().strip()
    rule = {
        "issuer": url,
        "claims": {"repository_id": ["7"]},
        "scopes": ["runs:submit", "runs:read"],
    }
    target.call("trust/set", name="app-ci", **rule)
    claims = {"repository_id": "7", "repository": "acme/app", "ref": MARKUP, "actor": "ada"}
    body = json.dumps(claims | {"aud": target.origin, "sub": "build"}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/test/token", body) as response:
        token = response.read().decode()
    job = Client(home, ZEROSHOT_TARGET=target.origin, ZEROSHOT_ID_TOKEN=token)

    admin.open(f"runs/{job.finish(PASSING_STEPS)}")
    expect(admin.fact("CI job")).to_have_text(f"build in acme/app on {MARKUP}")
    expect(admin.region("CI job")).to_contain_text(f"Started byadaIssuer{url}")
