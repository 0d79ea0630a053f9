"""Creates some runs with the fake agent, and takes a screenshot of every view.

    python tests/browser/screenshots.py DIRECTORY

Each view is captured in both themes, at a laptop's and a phone's width. `docs/ui.png` is a
copy of `ui.png`, which is the upper part of `run-light.png`. The pages for signing in need Gitea,
which ZEROSHOT_TEST_GITEA can name.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import gitea
import scenario
from processes import CHROMIUM, Client, Forge, Home, Receiver, Target
from web_ui import WebUi

PHONE = {"viewport": {"width": 375, "height": 812}, "is_mobile": True, "has_touch": True}
PAGE_OPTIONS = {
    "light": {"viewport": {"width": 1280, "height": 900}, "color_scheme": "light"},
    "dark": {"viewport": {"width": 1280, "height": 900}, "color_scheme": "dark"},
    "phone": PHONE,
    "phone-dark": PHONE | {"color_scheme": "dark"},
}
COLLEAGUES = ["ada", "edsger", "barbara", "margaret.hamilton"]
DOCS_CLIP = {"x": 0, "y": 0, "width": 1280, "height": 1036}
WORK = {"step": "worker", "prompt": "Do the task."}
RACE_REJECTION = "Two workers can still take the same job: the row is read before it is locked."
QUESTION = """Should a refund restock the items? `orders.py` allows both:

1. **Restock at once**, which is wrong for damaged goods.
2. **Leave the stock alone** until someone has checked the return."""


def create_runs(home, target, forge):
    """Creates sample runs, and returns the ids of the runs to capture, by name."""
    gate = home.gate()
    audit, survey = scenario.lint_map(200, "! grep -qE 'module_(17|140)\\.'")
    other_turns = [
        survey,
        {
            "when": ["Judge the queue."],
            "answer": scenario.verdict("rejected", RACE_REJECTION),
            "cost": 0.2,
        },
        {"when": ["refunds"], "question": QUESTION, "cost": 0.08},
        {"when": ["Postgres"], "do": [{"crash": "The database refuses connections."}]},
        {"when": ["search"], "do": [{"say": "Reading the index."}, {"silent": gate.wait}]},
        {"do": [{"write": "notes.md", "text": "Notes.\n"}], "cost": 0.37, "tokens": 48_000},
    ]
    home.script_agent(*scenario.turns(), *other_turns)
    ci = Client(
        home, ZEROSHOT_TARGET="local", ZEROSHOT_API_KEY=target.create_key("ci", "admin")["key"]
    )

    def start(launch, steps, title, task=None):
        return launch(steps, *forge.run_flags, title=title, task=task or title)

    runs = {"map": start(ci.finish, audit, "Lint every module")}
    start(ci.finish, [WORK], "Upgrade the Postgres driver")
    review = {"review": "code", "prompt": "Judge the queue."}
    loop = {"loop": "change", "rounds": 3, "steps": [WORK, review]}
    runs["rejected"] = start(target.finish, [loop], "Fix the race in the job queue")
    ship = [{"command": "tests", "run": "true"}, {"deliver": "merge"}]
    start(ci.finish, [WORK, *ship], "Write the release notes")

    pauses = {"write": 7, "accept": 3, "reject": 4, "repair": 4, "approve": 2}
    home.script_agent(
        *scenario.turns(**{name: f"sleep {delay}" for name, delay in pauses.items()}), *other_turns
    )
    runs["repaired"] = start(
        target.finish, scenario.steps("pull_request"), scenario.TITLE, scenario.TASK
    )

    release = {"approve": "release", "prompt": "Check that **finance** can use the columns."}
    [with_approval] = scenario.steps()
    with_approval["steps"][-1] = release
    home.script_agent(*scenario.turns(), *other_turns)
    runs["approval"] = start(ci.submit, [with_approval], "Export orders for finance", scenario.TASK)
    runs["question"] = start(target.finish, [WORK, review], "Let support staff issue refunds")

    forge.require_approval()
    notes = {"step": "worker", "run": "echo 'See the changelog.' > upgrading.md"}
    runs["waiting"] = start(ci.submit, [notes, *ship], "Add an upgrade guide")
    runs["live"] = start(target.submit, [WORK, review], "Speed up the search of products")
    return runs


def create_sample_settings(target):
    """Stores a connection, keys and profiles, so that their pages are not empty."""
    target.cli("connection", "set", "anthropic", "--json-stdin", stdin='{"ANTHROPIC_API_KEY": "x"}')
    target.create_key("dashboard", "runs:read", "metrics:read")
    target.call("key/revoke", id=target.create_key("old-ci", "runs:read", "runs:submit")["id"])
    for name in ["software-change", "conductor"]:
        template = target.call("template/list")["templates"][name]
        text = f"agent: claude\nmodel: claude-sonnet-4-6\n{template}"
        process = target.call("profile/check", text=text)["process"]
        stored = {"text": text, "graph": process["graph"], "runtime": process["runtime"]}
        target.call("profile/set", scope="org", name=name, setDefault=name != "conductor", **stored)


def create_triggers(target, forge):
    target.set_profile("chores", [{"step": "work", "run": "true"}])

    def create(name, *flags):
        target.cli("trigger", "set", name, "--profile=chores", f"--repository={forge.url}", *flags)

    task = "--task=Update the dependencies, and fix what breaks."
    create("nightly-updates", "--cron=30 4 * * 1-5", "--time-zone=Europe/Berlin", task)
    create("weekly-cleanup", "--every=7d", "--task=Delete unused code.")
    create("fix-issues", "--label=agent")
    create("answer-mentions", "--mention=@zeroshot")
    target.call("trigger/pause", name="weekly-cleanup")
    target.cli("watch", target.call("trigger/fire", name="nightly-updates")["runId"])
    for author in ["writer", "reader"]:
        issue = forge.control("issue", title="Totals ignore discounts")
        forge.control("label", number=issue["number"], name="agent", author=author)
    target.call("trigger/fire", name="fix-issues")


def create_receivers(home, target):
    for name, status, options in [
        ("dashboard", 200, {"on": ["started", "succeeded", "failed"]}),
        ("on-call", 503, {"on": ["failed"], "format": "slack"}),
        ("old-bot", 410, {"scope": "user"}),
    ]:
        target.call("notify/set", name=name, url=Receiver(home, status).origin, **options)
        with contextlib.suppress(subprocess.CalledProcessError):
            target.call("notify/test", name=name, scope=options.get("scope", "org"))


def create_plans(home, target, forge):
    """Submits a plan that is partly done, and one of the largest size. Returns their statuses."""
    script = f"""name=$(grep -o '"task": *"[^"]*' | cut -d'"' -f4)
        case $name in importer) exit 1;; api | base-*) {home.gate("plans").wait};; esac
        echo done > $name.md"""
    ship = [{"command": "tests", "run": "true"}, {"deliver": "merge"}]
    target.set_profile("ship", [{"step": "worker", "reads": ["task"], "run": script}, *ship])
    needs = {
        "schema": [],
        "api": ["schema"],
        "importer": ["schema"],
        "backfill": ["importer"],
        "web": ["api"],
        "mobile": ["api"],
        "docs": ["schema"],
        "release": ["web", "mobile", "docs"],
    }
    small = target.submit_plan("Add gift cards", forge, "ship", needs)
    for run in small["runs"]:
        if run["name"] in ["schema", "importer", "docs"]:
            target.cli("watch", run["runId"])

    needs = {"base-types": []}
    earlier = ["base-types"]
    for layer in ["store", "service", "api", "client", "page", "tests", "docs"]:
        names = [f"{layer}-{number}" for number in range(1, 10)]
        for index, name in enumerate(names):
            needs[name] = sorted({earlier[at % len(earlier)] for at in [index, index // 3 * 3]})
        earlier = names
    return small, target.submit_plan("Split the monolith", forge, "ship", needs)


def views(target, runs, plans):
    """Maps the name of each view to its route, a text to wait for, and a button to press."""
    run = f"runs/{runs['repaired']}"
    visits = target.call("run/moment", runId=runs["repaired"])["executions"]
    rejection = next(visit for visit in visits if visit["standing"] == "rejected")
    repair = [visit for visit in visits if visit["node"] == "worker"][-1]
    small, large = plans
    return {
        "runs": ("runs", "Add an upgrade guide", None),
        "runs-review": ("runs", "waits for approval", "Review and decide"),
        "runs-none": ("runs?q=nothing", "No run matches", None),
        "run": (run, "Download", None),
        "run-approval": (f"runs/{runs['approval']}", "Download", "Comment on orders.py, line 16"),
        "run-question": (f"runs/{runs['question']}", "No file changed.", None),
        "run-deliver": (run, "Download", "Deliver…"),
        "run-review": (f"{run}?node=code&visit={rejection['execution']}", "Usage", None),
        "run-worker": (f"{run}?node=worker", "What it changed", None),
        "run-replay": (f"{run}?tab=log&at={repair['beganAt'] + 2000}", "as of", None),
        "run-delivery": (f"{run}?tab=delivery", "Approved by", None),
        "run-rejected": (f"runs/{runs['rejected']}", "Download", None),
        "run-resume": (f"runs/{runs['rejected']}", "Download", "Resume…"),
        "run-waiting": (f"runs/{runs['waiting']}", "needs a person", None),
        "run-live": (f"runs/{runs['live']}?node=worker", "Reading the index.", None),
        "run-map": (f"runs/{runs['map']}?node=lint", "Command", None),
        "queue": ("queue", "Translate the checkout", None),
        "plans": ("plans", "Add gift cards", None),
        "plan": (f"plans/{small['planId']}", "backfill", None),
        "plan-large": (f"plans/{large['planId']}", "docs-9", None),
        "plan-stop": (f"plans/{small['planId']}", "backfill", "Stop…"),
        "run-blocked": (f"runs/{small['runs'][-1]['runId']}", "enters the queue", None),
        "triggers": ("triggers", "nightly-updates", None),
        "trigger-schedule": ("triggers/nightly-updates", "Next times", None),
        "trigger-label": ("triggers/fix-issues", "Skipped", None),
        "notifications": ("notifications", "on-call", None),
        "profiles": ("profiles", "single-worker", None),
        "profile": ("profiles/org/software-change", "At most", None),
        "profile-broad": ("profiles/org/conductor", "At most", None),
        "profile-run": ("profiles/org/software-change", "At most", "Run…"),
        "connections": ("connections", "ANTHROPIC_API_KEY", None),
        "keys": ("keys", "dashboard", None),
        "keys-new": ("keys", "dashboard", "New key"),
        "audit": ("audit", "key/revoke", None),
        "spend": ("spend", "list prices", None),
        "teams": ("teams", "Each team has its own", None),
        "servers": ("servers", "can exceed its limit", None),
    }


def capture_views(browser, target, all_views, directory):
    for variant, options in PAGE_OPTIONS.items():
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: sys.exit(error.stack))
        page.goto(f"{target.origin}/ui/")
        page.get_by_label("API key").wait_for()
        page.screenshot(path=directory / f"sign-in-{variant}.png")
        page.get_by_label("API key").fill(target.admin_key)
        page.keyboard.press("Enter")
        page.get_by_role("heading", name="All runs").wait_for()
        for name, (route, text, button) in all_views.items():
            page.goto(f"{target.origin}/ui/#/{route}")
            # A view with the same path would otherwise keep the last one's dialog and position.
            page.reload()
            page.get_by_text(text).first.wait_for()
            expect(page.get_by_text("Loading…")).to_have_count(0)
            if button:
                page.get_by_role("button", name=button).click()
            has_dialog = bool(button) and button.endswith(("…", "New key"))
            if has_dialog:
                page.get_by_role("dialog").wait_for()
            page.mouse.move(0, 0)
            # The libraries for Markdown and syntax arrive after the page is first drawn.
            page.wait_for_timeout(500)
            page.screenshot(path=directory / f"{name}-{variant}.png", full_page=not has_dialog)
            if (name, variant) == ("run", "light"):
                page.screenshot(path=directory / "ui.png", full_page=True, clip=DOCS_CLIP)
        capture_empty_and_error_states(page, target, directory, variant)
        page.close()


def capture_empty_and_error_states(page, target, directory, variant):
    page.goto(f"{target.origin}/ui/#/runs")
    page.get_by_role("heading", name="All runs").wait_for()
    target.kill()
    page.get_by_text("Reconnecting…").wait_for()
    page.screenshot(path=directory / f"reconnecting-{variant}.png")
    target.start()

    link = target.home.serve_ui()
    page.goto(link.partition("#")[0])
    page.get_by_text("needs its link").wait_for()
    page.screenshot(path=directory / f"closed-{variant}.png")
    page.goto(link)
    page.get_by_text("No runs yet").wait_for()
    page.screenshot(path=directory / f"runs-empty-{variant}.png")


def create_sample_rules(target):
    target.call("team/create", name="web")
    target.call("connection/set", key="anthropic", scope="org", values={"ANTHROPIC_API_KEY": "x"})
    member = ["runs:read", "runs:submit"]
    grants = {"connections": ["anthropic"], "dailyLimit": {"costUsd": 25}}
    target.call("group/set", name="acme", scopes=member, grants=grants)
    target.call("group/set", name="acme", team="web", scopes=member)
    target.call("group/set", name="platform:owners", scopes=["admin"])
    target.call(
        "trust/set",
        name="shop-ci",
        issuer="https://token.actions.githubusercontent.com",
        claims={"repository_id": ["4711"], "ref": ["refs/heads/main", "refs/heads/release"]},
        scopes=member,
    )
    key = target.create_key("grace", "admin")["key"]
    grace = Client(target.home, ZEROSHOT_TARGET="local", ZEROSHOT_API_KEY=key)
    grace.call("key/create", name="dashboard", scopes=["metrics:read"])
    grace.call("connection/set", key="github", scope="user", values={"GH_TOKEN": "x"})


def capture_identity_views(browser, home, provider, directory):
    """Captures the pages of a person who signs in through the provider."""
    target = gitea.GiteaTarget(home, provider)
    create_sample_rules(target)
    for organization in ["acme", "platform"]:
        provider.create_organization(organization)
    for name, (variant, options) in zip(COLLEAGUES, PAGE_OPTIONS.items(), strict=True):
        provider.create_user(name, "acme", "platform")
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: sys.exit(error.stack))
        for view in visit_identity_views(WebUi(page), home, target, name):
            page.mouse.move(0, 0)
            page.screenshot(path=directory / f"{view}-{variant}.png")
        page.close()


def visit_identity_views(ui, home, target, name):
    """Yields the name of each view while the page shows it."""
    page = ui.page
    _, url, code = gitea.Terminal(home, target).begin_login()
    page.goto(url)
    page.get_by_label("API key").wait_for()
    yield "sign-in-provider"
    page.get_by_role("button", name="Sign in with localhost").click()
    gitea.sign_in_at_gitea(page, name)
    page.get_by_label("Code").fill(code)
    yield "device"
    ui.button("Continue").click()
    ui.button("Approve").wait_for()
    yield "device-question"
    ui.button("Approve").click()
    ui.link("Go to the runs").wait_for()
    ui.button("Team default").click()
    yield "device-authorised"
    page.keyboard.press("Escape")
    for route, table, button in [
        ("users", "Users", "Remove grace in default"),
        ("groups", "Groups", "Edit acme in default"),
        ("trust", "Trust rules", "New rule"),
    ]:
        ui.open(route)
        ui.rows(table).first.wait_for()
        yield route
        ui.button(button).click()
        ui.dialog.wait_for()
        yield f"{route}-dialog"
        page.keyboard.press("Escape")
    page.get_by_role("navigation").get_by_role("button").click()
    yield "menu"


def capture_identity(directory):
    with (
        tempfile.TemporaryDirectory() as scratch,
        Home(Path(scratch)) as home,
        gitea.Gitea(home.directory / "gitea") as provider,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        capture_identity_views(browser, home, provider, directory)


def main(directory):
    directory.mkdir(parents=True, exist_ok=True)
    if shutil.which(gitea.PROGRAM):
        capture_identity(directory)
    else:
        print("There is no Gitea, so the pages for signing in are left out.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch, Home(Path(scratch), scenario.FILES) as home:
        forge = Forge(home)
        target = Target(home, *forge.target_flags)
        forge.store_login(target)
        create_receivers(home, target)
        plans = create_plans(home, target, forge)
        create_triggers(target, forge)
        runs = create_runs(home, target, forge)
        create_sample_settings(target)
        target.call("team/set", name="default", maxRunning=4)
        target.submit([WORK], *forge.run_flags, title="Translate the checkout page")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM)
            capture_views(browser, target, views(target, runs, plans), directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
