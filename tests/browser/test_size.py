"""Tests the UI with large runs.

The page stays fast because its document stays small, so these tests count elements instead of
measuring time.
"""

import re

from playwright.sync_api import expect

import scenario

SCROLL_TO = "(list, part) => { list.scrollTop = part * list.scrollHeight; }"


def test_a_log_of_100_000_lines_renders_only_the_visible_part(admin, page, home, target):
    gate = home.gate()
    script = f"seq -f 'line %g' 100000 >&2; {gate.wait}; echo last >&2"
    run = target.submit([{"step": "count", "run": script}])
    admin.open(f"runs/{run}?tab=log")
    log = admin.region("Log")
    expect(log.get_by_text("line 100000", exact=True)).to_be_in_viewport(timeout=90_000)
    assert admin.element_count() < 1000

    # New lines do not move the view after the user has scrolled away from the end.
    log.evaluate(SCROLL_TO, 0.5)
    middle = log.get_by_text("line 50005", exact=True)
    expect(middle).to_be_in_viewport()
    gate.open()
    expect(admin.outcome).to_contain_text("Succeeded")
    expect(admin.details).to_contain_text(re.compile(r"100,00\d lines"))
    expect(middle).to_be_in_viewport()
    assert admin.element_count() < 1000

    page.get_by_role("searchbox").fill("line 7777")
    expect(log.locator(".text")).to_have_text([f"line 7777{end}" for end in ["", *range(10)]])
    page.get_by_role("searchbox").fill("line ")
    expect(admin.details).to_contain_text("100,000 lines")


def test_a_transcript_does_not_wait_for_the_rest_of_the_log(admin, page, target):
    steps = [{"step": name, "run": f"echo said-by-{name} >&2"} for name in ["loud", "late"]]
    run = target.finish(steps)
    frames = []
    page.on(
        "websocket", lambda socket: socket.on("framereceived", lambda text: frames.append(text))
    )
    page.reload()
    admin.open(f"runs/{run}?node=late")
    expect(admin.region("Transcript")).to_contain_text("said-by-late")
    assert not any('"message":"said-by-loud"' in frame for frame in frames)

    admin.node("loud").click()
    expect(admin.region("Transcript")).to_contain_text("said-by-loud")
    expect(admin.region("Transcript")).not_to_contain_text("said-by-late")


def test_a_diff_of_many_files_renders_only_the_visible_part(admin, target):
    script = 'for n in $(seq 100 399); do seq -f "$n.%g" 100 > $n.txt; done'
    run = target.finish([{"step": "write", "run": script}])
    admin.open(f"runs/{run}")
    expect(admin.region("What changed")).to_contain_text("300 files +30,000")

    admin.region("Files").evaluate(SCROLL_TO, 0.5)
    admin.region("Files").get_by_text("252.txt").click()
    expect(admin.region("Diff").get_by_text("252.1", exact=True)).to_be_in_viewport()
    assert admin.element_count() < 2000

    # The patch that is stored for a single step is truncated.
    admin.node("write").click()
    expect(admin.region("What it changed")).to_contain_text("This is only its beginning.")


def test_a_map_of_200_items_is_one_box_and_shows_which_item_failed(admin, page, home, target):
    steps, survey = scenario.lint_map(200, "! grep -o 'module_137.py'")
    home.script_agent(survey)
    run = target.submit(steps)
    admin.open(f"runs/{run}")
    expect(admin.outcome).to_contain_text("Rejected", timeout=90_000)
    expect(admin.region("Graph")).to_contain_text("200 items")
    expect(admin.node("lint").locator(".record > span")).to_have_text(["199", "1"])
    verdicts = admin.region("Verdicts").get_by_role("listitem")
    expect(verdicts).to_contain_text(["rejected, item [136]", "accepted, 199 items"])
    expect(admin.region("Objections")).to_contain_text("rejected, item [136]")

    admin.node("lint").click()
    visits = page.get_by_role("navigation", name="Visits").get_by_role("link")
    expect(visits).to_have_count(200)
    expect(visits.first).to_have_accessible_name("item [136], rejected")
    expect(admin.details.locator("blockquote")).to_contain_text("module_137.py")
    visits.get_by_text("41", exact=True).click()
    expect(admin.details).to_contain_text("module_42.py")
    assert admin.element_count() < 1500
