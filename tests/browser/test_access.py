"""Tests signing in and out, what a key's scopes allow, and isolation from other origins."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from processes import Target

OPEN_SOCKET = """(url) => new Promise((resolve) => {
    const socket = new WebSocket(url);
    socket.onopen = () => resolve("open");
    socket.onclose = () => resolve("refused");
})"""
READ_TOKEN = "localStorage.getItem('zeroshot.token')"


def socket_url(target, token):
    return f"{target.origin.replace('http', 'ws')}/ui/socket?token={token}"


def test_a_wrong_key_is_refused_and_a_valid_key_opens_the_linked_page(ui, page, target):
    page.goto(f"{target.origin}/ui/#/keys")
    ui.enter_key("zsk_0123456789abcdef_wrong")
    expect(page.get_by_role("alert")).to_contain_text("key")
    expect(ui.sections()).to_have_count(0)

    ui.enter_key(target.admin_key)
    expect(ui.rows("Keys")).to_contain_text(["admin"])


def test_the_key_never_appears_in_a_url_or_in_storage(ui, page, target):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url))
    ui.sign_in(target.origin, target.admin_key)
    page.reload()
    expect(page.get_by_text("No runs yet")).to_be_visible()

    stored = page.evaluate("JSON.stringify([localStorage, sessionStorage, history.state])")
    everything = f"{urls} {stored} {page.context.storage_state()} {page.content()}"
    assert target.admin_key.rpartition("_")[2] not in everything
    assert page.evaluate("document.cookie") == ""
    assert all(url.split("/")[2] == target.origin.split("/")[2] for url in urls)


def test_signing_out_ends_the_session_in_every_tab(admin, page, target):
    token = page.evaluate(READ_TOKEN)
    other = page.context.new_page()
    other.goto(f"{target.origin}/ui/#/profiles/new")
    # This tab has unsaved text and declines to reload, but it must still be signed out.
    other.get_by_label("Profile text").click()
    other.keyboard.type("#")
    other.on("dialog", lambda dialog: dialog.dismiss())

    admin.button("Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    expect(other.get_by_label("API key")).to_be_visible()
    assert page.context.cookies() == []
    assert page.evaluate(OPEN_SOCKET, socket_url(target, token)) == "refused"


def test_a_revoked_key_is_signed_out_at_once(ui, page, target):
    created = target.create_key("ada", "runs:read")
    ui.sign_in(target.origin, created["key"])
    target.call("key/revoke", id=created["id"])
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")

    ui.enter_key(created["key"])
    expect(page.get_by_role("alert")).to_contain_text("key was revoked;")
    ui.enter_key(target.admin_key)
    expect(page.get_by_text("No runs yet")).to_be_visible()


def test_only_an_operator_sees_the_servers_and_the_bar_fits(ui, page, target):
    name = "a.colleague.with.a.very.long.name@subsidiary.example.com"
    target.call("team/create", name="web")
    key = target.call("key/create", name=name, team="web", scopes=["admin"])["key"]
    ui.sign_in(target.origin, key)
    expect(ui.identity).to_contain_text(f"{name}web")
    for width, label in [(1280, "Admin"), (721, "Admin"), (375, "More")]:
        page.set_viewport_size({"width": width, "height": 800})
        expect(ui.button(label)).to_be_in_viewport(ratio=1)
        expect(ui.button("Sign out")).to_be_in_viewport(ratio=1)
        ui.button(label).click()
        expect(ui.link("Audit")).to_be_in_viewport(ratio=1)
        expect(ui.link("Servers")).to_have_count(0)
        ui.expect_no_sideways_scroll()
        page.keyboard.press("Escape")

    ui.open("device")
    expect(page.get_by_role("main")).to_contain_text("no identity provider")


def test_a_target_without_authentication_needs_no_sign_in(ui, page, home):
    page.goto(Target(home, "--no-auth").origin)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    expect(ui.button("Sign out")).to_have_count(0)


def test_a_read_only_key_sees_no_controls_that_write(ui, page, home, target):
    failed = target.finish([{"step": "work", "run": "false"}])
    running = target.submit([{"step": "work", "run": home.gate().wait}])
    ui.sign_in(target.origin, target.create_key("viewer", "runs:read")["key"])
    expect(ui.sections()).to_have_text(
        ["Runs", "Queue", "Plans", "Triggers", "Notifications", "Profiles", "Connections", "Spend"]
    )
    expect(ui.button("Admin")).to_have_count(0)

    for run, outcome in [(running, "Running"), (failed, "Failed")]:
        ui.open(f"runs/{run}")
        expect(ui.outcome).to_contain_text(outcome)
        expect(page.locator(".heading").get_by_role("button")).to_have_text(["Copy link"])
    ui.open("profiles")
    expect(page.get_by_text("No profiles yet")).to_be_visible()
    expect(ui.link("New profile")).to_have_count(0)
    ui.open("keys")
    expect(page.get_by_text("No such page")).to_be_visible()


@pytest.fixture
def other_site():
    """Serves a blank page on another port, to which browsers send the same cookies."""

    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.cookies.append(self.headers.get("Cookie", ""))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        server.cookies = []
        server.origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_another_origin_can_use_neither_the_cookie_nor_the_socket(admin, page, target, other_site):
    token = page.evaluate(READ_TOKEN)
    assert page.evaluate(OPEN_SOCKET, socket_url(target, token)) == "open"

    foreign = page.context.new_page()
    foreign.goto(f"{other_site.origin}/ui/")
    assert foreign.evaluate(READ_TOKEN) is None
    # The other origin cannot read the token, and is refused even if it is given the token.
    assert foreign.evaluate(OPEN_SOCKET, socket_url(target, token)) == "refused"
    try_fetch = (
        "([url, method]) => fetch(url, {method, credentials: 'include'}).then(() => 1, () => 0)"
    )
    for method in ["GET", "DELETE"]:
        assert (
            foreign.evaluate(try_fetch, [f"{target.origin}/ui/session?token={token}", method]) == 0
        )

    # The other origin's server receives the cookie, but the cookie is useless without the token.
    assert other_site.cookies[0].startswith("zeroshot-")
    session = f"{target.origin}/ui/session"
    headers = {"Cookie": other_site.cookies[0]}
    assert not page.request.get(f"{session}?token=", headers=headers).json()["signedIn"]
    page.reload()
    expect(page.get_by_text("No runs yet")).to_be_visible()
