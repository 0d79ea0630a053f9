"""Tests the pages for profiles, keys, the audit log and connections."""

import json

from playwright.sync_api import expect

FIND_CLIPPED = "(all) => all.filter((one) => one.scrollWidth > one.clientWidth)"
MARKUP = "<img src=x> & co"
PROFILE = """steps:
  - step: write
    run: cat README.md > copy.md
  - command: check
    run: test -s copy.md
"""


def test_a_profile_is_edited_checked_saved_and_run(admin, page, home, target):
    admin.link("Profiles").click()
    admin.link("New profile").click()
    text = page.get_by_label("Profile text")
    drawing = admin.region("Drawing")
    expect(drawing).to_contain_text("worker")

    text.fill(PROFILE.replace("run: test", "rnu: test"))
    admin.button("Line 5:5").click()
    assert page.evaluate("getSelection().toString()") == "rnu: test -s copy.md"
    expect(drawing).to_contain_text("As it was before the error.")

    text.fill(PROFILE)
    expect(drawing.locator(".node b")).to_have_text(["write", "check"])
    page.go_back()
    page.go_forward()
    expect(text).to_have_value(PROFILE)
    admin.button("Save").click()
    admin.dialog.get_by_label("Name", exact=True).fill("copy")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="copy")).to_be_visible()
    assert target.call("profile/show", name="copy")["text"] == PROFILE

    admin.button("Run…").click()
    admin.dialog.get_by_label("task", exact=True).fill("Copy the README\nto another file.")
    admin.dialog.get_by_label("Repository").fill(str(home.directory / "missing.git"))
    admin.button("Start the run").click()
    expect(admin.dialog.get_by_role("alert")).to_contain_text("missing.git")
    admin.dialog.get_by_label("Repository").fill(str(home.remote))
    admin.button("Start the run").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Copy the README")
    expect(admin.outcome).to_contain_text("Succeeded")
    expect(admin.region("What changed")).to_contain_text("copy.md")


def test_a_profile_that_the_cli_stored_keeps_its_hooks_through_an_edit(admin, page, home, target):
    graph = home.directory / "copy.yaml"
    hooks = home.directory / "hooks.json"
    graph.write_text(PROFILE)
    hooks.write_text(json.dumps({"variables": {"MODE": "strict"}}))
    target.cli("profile", "set", "copy", f"--graph={graph}", f"--environment={hooks}", "--default")

    admin.open("profiles/org/copy")
    expect(admin.region("Drawing").locator(".node b")).to_have_text(["write", "check"])
    text = page.get_by_label("Profile text")
    saved = text.input_value()
    text.fill("a slip")
    admin.button("Revert…").click()
    admin.button("Revert").click()
    expect(text).to_have_value(saved)

    text.fill(PROFILE.replace("step: write", "step: duplicate"))
    expect(admin.button("Run…")).to_be_disabled()
    page.keyboard.press("Control+s")
    expect(admin.button("Run…")).to_be_enabled()
    stored = target.call("profile/show", name="copy")
    assert "duplicate" in stored["runtime"]["nodes"]
    assert stored["environment"]["variables"] == {"MODE": "strict"}
    assert stored["isDefault"]

    admin.button("Delete…").click()
    admin.button("Delete").click()
    expect(page.get_by_text("No profiles yet")).to_be_visible()


def store_profile(target, text):
    process = target.call("profile/check", text=text)["process"]
    parts = {"graph": process["graph"], "runtime": process["runtime"]}
    target.call("profile/set", scope="org", name="copy", text=text, **parts)


def test_saving_a_profile_keeps_someone_elses_newer_edit(admin, page, target):
    mine, theirs, later = (PROFILE.replace("write", name) for name in ("mine", "theirs", "later"))
    text = page.get_by_label("Profile text")
    newer = admin.region("Newer version")
    store_profile(target, PROFILE)
    admin.open("profiles/org/copy")
    text.fill(mine)
    store_profile(target, theirs)
    admin.button("Save").click()
    expect(newer).to_contain_text("saved this profile while you were editing it")
    expect(newer).to_contain_text("step: theirs")
    expect(text).to_have_value(mine)

    # The draft stays tied to its revision when the page reads the profile again.
    admin.go_to("Keys")
    expect(admin.button("New key")).to_be_visible()
    page.go_back()
    expect(newer).to_be_visible()
    store_profile(target, later)
    admin.button("Replace their version").click()
    expect(newer).to_contain_text("step: later")
    assert target.call("profile/show", name="copy")["text"] == later

    admin.button("Replace their version").click()
    expect(newer).to_have_count(0)
    assert target.call("profile/show", name="copy")["text"] == mine


def test_saving_reports_a_deleted_profile_and_a_name_that_is_taken(admin, page, target):
    mine = PROFILE.replace("write", "mine")
    text = page.get_by_label("Profile text")
    store_profile(target, PROFILE)
    admin.open("profiles/org/copy")
    text.fill(mine)
    target.call("profile/delete", scope="org", name="copy")
    admin.button("Save").click()
    expect(page.get_by_role("alert")).to_contain_text("deleted this profile")

    admin.button("Save").click()
    admin.dialog.get_by_label("Name", exact=True).fill("copy")
    store_profile(target, PROFILE)
    page.keyboard.press("Enter")
    expect(admin.dialog.get_by_role("alert")).to_contain_text("The profile `copy` already exists")
    assert target.call("profile/show", name="copy")["text"] == PROFILE
    admin.dialog.get_by_label("Name", exact=True).fill("other")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="other")).to_be_visible()
    assert target.call("profile/show", name="other")["text"] == mine


def test_every_template_is_drawn_within_a_phones_width(admin, page, target):
    page.set_viewport_size({"width": 390, "height": 800})
    for name in target.call("template/list")["templates"]:
        admin.open("profiles")
        page.get_by_role("link", name=name).click()
        expect(page.get_by_text("The checker finds nothing wrong.")).to_be_visible()
        expect(admin.region("Drawing").locator(".node").first).to_be_visible()
        admin.expect_no_sideways_scroll()
        assert page.locator(".caption").evaluate_all(FIND_CLIPPED) == []


def test_a_key_is_created_shown_once_and_revoked(admin, page, target):
    admin.go_to("Keys")
    admin.button("New key").click()
    admin.dialog.get_by_label("Name", exact=True).fill("ada")
    admin.dialog.get_by_label("runs:approve").check()
    admin.dialog.get_by_text("Groups, connections").click()
    admin.dialog.get_by_label("Groups, which").fill("leads, legal")
    admin.button("Create").click()
    key = page.locator(".secret code").inner_text()
    created = json.loads(target.output("api", "key/current", stdin="{}", ZEROSHOT_API_KEY=key))
    assert (created["name"], created["scopes"]) == ("ada", ["runs:read", "runs:approve"])
    assert created["grants"]["groups"] == ["leads", "legal"]

    admin.button("Done").click()
    expect(page.locator("dialog")).to_have_count(0)
    assert key not in page.content()
    admin.button("Revoke ada").click()
    admin.button("Revoke").click()
    expect(admin.rows("Keys").first).to_contain_text("Revoked")
    assert target.call("key/list")["keys"][-1]["revokedAt"]

    admin.go_to("Audit")
    expect(admin.rows("Audit log")).to_contain_text(["key/revoke", "key/create"])
    page.get_by_label("Only refusals").check()
    expect(page.get_by_text("No entry matches")).to_be_visible()


def stored_values(page):
    """Returns a list that gets the values of each `connection/set` on a socket opened later."""
    stored = []

    def record(frame):
        call = json.loads(frame)
        if call["method"] == "connection/set":
            stored.append(call["params"]["values"])

    page.on("websocket", lambda socket: socket.on("framesent", record))
    return stored


def test_a_connection_is_stored_replaced_and_deleted_and_never_shown(ui, page, target):
    stored = stored_values(page)
    ui.sign_in(target.origin, target.admin_key)
    private_key = "-----BEGIN KEY-----\nhunter2\n-----END KEY-----\n"
    values = {"GIT_SSH_PRIVATE_KEY": private_key, "GIT_SSH_KNOWN_HOSTS": "git.example ssh-rsa A"}
    alert = ui.dialog.get_by_role("alert")

    def enter(number, name, value):
        ui.dialog.get_by_label(f"Variable {number}", exact=True).fill(name)
        ui.dialog.get_by_label(f"Value {number}").fill(value)

    ui.go_to("Connections")
    ui.button("New connection").click()
    ui.dialog.get_by_label("Name", exact=True).fill(MARKUP)
    for number, variable in enumerate([("SLIP", "x"), *values.items()], start=1):
        enter(number, *variable)
        ui.button("Add a variable").click()
    ui.button("Remove variable 1").click()
    expect(ui.dialog.get_by_label("Value 1")).to_have_css("-webkit-text-security", "disc")
    ui.dialog.get_by_label("Show what I type").check()
    expect(ui.dialog.get_by_label("Value 1")).to_have_css("-webkit-text-security", "none")
    for name, error in [("GIT_SSH_KNOWN_HOSTS", "given twice"), ("HOST", "the field GIT_HOST")]:
        enter(3, name, "git.example")
        ui.button("Store").click()
        expect(alert).to_contain_text(error)
    enter(3, "GIT_HOST", "git.example\n")
    ui.button("Store").click()
    expect(ui.rows("Connections")).to_contain_text([f"{MARKUP}GIT_HOST"])
    assert stored[-1] == values | {"GIT_HOST": "git.example"}

    ui.button("New connection").click()
    ui.dialog.get_by_label("Name", exact=True).fill(MARKUP)
    enter(1, "TOKEN", "hunter2")
    ui.button("Store").click()
    expect(alert).to_contain_text("already exists")
    ui.dialog.get_by_label("Owner").select_option("user")
    ui.button("Store").click()
    ui.button(f"Replace your connection {MARKUP}").click()
    expect(ui.dialog.get_by_label("Variable 1", exact=True)).to_have_value("TOKEN")
    expect(ui.dialog.get_by_label("Value 1")).to_be_empty()
    enter(1, "PASSWORD", "hunter2")
    ui.button("Replace").click()
    ui.button(f"Delete the team's connection {MARKUP}").click()
    ui.button("Delete").click()
    expect(ui.rows("Connections")).to_have_text([f"{MARKUP}PASSWORDYouReplaceDelete"])
    expect(page.locator("dialog")).to_have_count(0)
    assert "hunter2" not in page.content()
    assert target.call("connection/list", scope="org")["connections"] == []
