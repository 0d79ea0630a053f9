"""Tests signing in through an identity provider, which is a real Gitea."""

import itertools
import json
import time

import pytest
from playwright.sync_api import expect

from gitea import Gitea, GiteaTarget, Terminal, sign_in_at_gitea

# A few periods of `--oidc-recheck=1s`, with room for a busy machine.
ACCESS_ENDS_WITHIN_SECONDS = 15
NUMBERS = itertools.count(1)


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as gitea:
        for name in ["acme", "design", "outsiders"]:
            gitea.create_organization(name)
        yield gitea


@pytest.fixture
def target(home, gitea):
    target = GiteaTarget(home, gitea, "--oidc-recheck=1s")
    target.call("group/set", name="acme", scopes=["runs:read", "runs:submit"])
    target.call("team/create", name="web")
    target.call("group/set", name="design", team="web", scopes=["admin"])
    return target


@pytest.fixture
def terminal(home, target):
    return Terminal(home, target)


@pytest.fixture
def sign_in(ui, page, gitea, target):
    """Returns a function that makes a new user of Gitea, signs them in, and returns their name."""

    def sign_in(*organizations, route="runs"):
        name = f"ada{next(NUMBERS)}"
        gitea.create_user(name, *organizations)
        page.goto(f"{target.origin}/ui/#/{route}")
        provider_button(ui).click()
        sign_in_at_gitea(page, name)
        return name

    return sign_in


def provider_button(ui):
    return ui.page.get_by_role("button", name="Sign in with localhost")


def enter_code(ui, code):
    ui.page.get_by_label("Code").fill(code)
    ui.page.keyboard.press("Enter")


def expect_signed_out(ui):
    timeout = ACCESS_ENDS_WITHIN_SECONDS * 1000
    expect(ui.page.get_by_role("alert")).to_contain_text("session has ended", timeout=timeout)


def expect_no_access(terminal):
    deadline = time.monotonic() + ACCESS_ENDS_WITHIN_SECONDS
    while terminal.run("whoami").returncode == 0:
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_gitea_user_signs_in_switches_teams_and_signs_out(ui, page, target, sign_in):
    name = sign_in("acme", "design", route="runs?q=export")
    expect(ui.identity).to_contain_text(f"{name}default")
    expect(page).to_have_url(f"{target.origin}/ui/#/runs?q=export")
    expect(ui.button("Admin")).to_have_count(0)
    assert page.evaluate("sessionStorage.length") == 0

    ui.button("Team default").click()
    ui.button("web").click()
    expect(ui.button("Team web")).to_be_visible()
    ui.go_to("Users")
    expect(ui.rows("Users")).to_contain_text([f"{name}@example.com"])

    # A changed rule reaches the open page.
    target.call("group/set", name="design", team="web", scopes=["runs:read"])
    expect(page.get_by_text("No such page")).to_be_visible()
    expect(ui.button("Admin")).to_have_count(0)

    with page.expect_event("load"):
        ui.button("Sign out").click()
    users = target.call("user/list")["users"]
    assert {user["logins"] for user in users if user["name"] == name} == {0}
    provider_button(ui).click()
    expect(ui.button("Team web")).to_be_visible()


def test_a_gitea_user_in_no_mapped_group_is_refused(ui, page, target, sign_in):
    name = sign_in("outsiders")
    expect(page.get_by_role("alert")).to_contain_text("group")
    expect(ui.sections()).to_have_count(0)
    assert name not in json.dumps(target.call("user/list"))

    page.goto(f"{target.origin}/ui/?error=denied&error_description=Call+this+number")
    expect(page.get_by_role("alert")).to_contain_text("begun in another tab")
    expect(page).to_have_url(f"{target.origin}/ui/")

    # An API key still works, but cannot authorise a device.
    ui.enter_key(target.admin_key)
    expect(ui.identity).to_contain_text("admin")
    ui.open("device")
    expect(page.get_by_role("main")).to_contain_text("signed in with an API key")
    expect(provider_button(ui)).to_be_visible()


def test_a_command_line_has_access_until_gitea_disables_its_user(
    ui, page, gitea, target, terminal, sign_in
):
    refused, _, refused_code = terminal.begin_login()
    login, url, code = terminal.begin_login("--team=web")
    assert url == f"{target.origin}/ui/#/device"
    name = sign_in("acme", "design", route="device")
    enter_code(ui, "BBBB-BBBB")
    expect(page.get_by_role("alert")).to_contain_text("code")
    enter_code(ui, refused_code)
    ui.button("Refuse").click()
    expect(page.get_by_role("heading")).to_have_text("The device was refused")

    page.reload()
    enter_code(ui, code.lower())
    expect(page.get_by_role("heading", name="Authorise a device to act as you?")).to_be_focused()
    expect(page.get_by_role("main")).to_contain_text("127.0.0.1")
    expect(page.get_by_role("note")).to_contain_text("If someone else sent you this code")
    expect(page.get_by_role("combobox")).to_have_value("web")
    ui.button("Approve").click()
    expect(page.get_by_role("heading")).to_have_text("The device is authorised")
    assert refused.wait() != 0
    assert login.wait() == 0
    identity = json.loads(terminal.run("whoami").stdout)
    assert (identity["name"], identity["team"], identity["scopes"]) == (name, "web", ["admin"])

    gitea.edit_user(name, prohibit_login=True)
    expect_no_access(terminal)
    expect_signed_out(ui)


def test_leaving_the_group_in_gitea_ends_access(ui, gitea, sign_in):
    name = sign_in("acme")
    expect(ui.identity).to_contain_text(name)
    gitea.call("DELETE", f"/orgs/acme/members/{name}")
    expect_signed_out(ui)


def test_a_removed_gitea_user_cannot_sign_in_until_allowed(ui, page, target, sign_in):
    name = sign_in("acme", "design")
    expect(ui.identity).to_contain_text(name)
    target.cli("user", "remove", name)
    expect_signed_out(ui)
    provider_button(ui).click()
    expect(page.get_by_role("alert")).to_contain_text("removed")

    target.cli("user", "allow", name)
    provider_button(ui).click()
    ui.button("Team default").click()
    ui.button("web").click()
    expect(ui.button("Team web")).to_be_visible()

    # An operator does the same on the Users page.
    with page.expect_event("load"):
        ui.button("Sign out").click()
    ui.enter_key(target.admin_key)
    ui.go_to("Users")
    ui.button(f"Remove {name} in web").click()
    expect(ui.dialog).to_contain_text("What ends in the team default")
    ui.dialog.get_by_label("Only from web").check()
    expect(ui.dialog).not_to_contain_text("What ends in the team default")
    ui.dialog.get_by_label("From all their teams").check()
    ui.button("Remove").click()
    ui.button(f"Allow {name} in default").click()
    expect(page.get_by_role("main").get_by_role("status")).to_contain_text("may sign in")
    users = target.call("user/list")["users"]
    assert [user["team"] for user in users if user["isBlocked"]] == ["web"]
