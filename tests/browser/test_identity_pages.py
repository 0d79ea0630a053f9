"""Tests the pages for users, groups and trust rules, and whom a new key is for."""

from playwright.sync_api import expect

from processes import Client

MARKUP = "<img src=x onerror=alert(1)>"
GITHUB = "https://token.actions.githubusercontent.com"


def client_of(target, key):
    return Client(target.home, ZEROSHOT_TARGET="local", ZEROSHOT_API_KEY=key["key"])


def valid_keys(target):
    return [key["name"] for key in target.call("key/list")["keys"] if not key["revokedAt"]]


def test_removing_a_user_first_shows_what_ends(admin, page, home, target):
    ada = client_of(target, target.create_key("ada", "admin"))
    ada.call("key/create", name=MARKUP, scopes=["runs:read"])
    ada.call("connection/set", key="mine", scope="user", values={"TOKEN": "dummy"})
    run = ada.submit([{"step": "work", "run": home.gate().wait}])
    bob = client_of(target, target.create_key("bob", "admin"))
    bob.call("key/create", name="bot", scopes=["runs:read"])

    admin.go_to("Users")
    admin.button("Remove ada in default").click()
    for text in ["1 API key", run[-8:], "mine", MARKUP]:
        expect(admin.dialog).to_contain_text(text)
    expect(page.locator("main img, dialog img")).to_have_count(0)
    assert "ada" in valid_keys(target)
    admin.button("Remove").click()

    admin.button("Remove bob in default").click()
    admin.dialog.get_by_label("Hand these over").check()
    admin.button("Remove").click()
    expect(admin.button("Remove bob in default")).to_have_count(0)
    expect(admin.button("Remove admin in default")).to_have_count(0)
    assert valid_keys(target) == ["admin", "bot"]


def test_a_group_rule_is_created_edited_and_removed(admin, page, target):
    target.call("team/create", name="web")
    target.call("connection/set", key="database", scope="org", values={"URL": "dummy"})
    grants = {"groups": ["cn=a,ou=b"], "dailyLimit": {"costUsd": 5}}
    target.call("group/set", name="staff", team="web", scopes=["runs:read"], grants=grants)
    admin.go_to("Groups")
    admin.button("New rule").click()
    admin.dialog.get_by_label("Group", exact=True).fill("staff")
    admin.dialog.get_by_role("combobox", name="Team").select_option("web")
    admin.button("Create").click()
    expect(admin.dialog.get_by_role("alert")).to_contain_text("already has a rule")
    admin.dialog.get_by_role("combobox", name="Team").select_option("default")
    admin.dialog.get_by_label("Group", exact=True).fill(MARKUP)
    admin.dialog.get_by_text("Connections and limits").click()
    admin.dialog.get_by_label("connections that it may use").fill("databse")
    admin.button("Create").click()
    expect(admin.dialog.get_by_role("alert")).to_contain_text("database")
    admin.dialog.get_by_label("connections that it may use").fill("database")
    admin.button("Create").click()
    expect(admin.rows("Groups").filter(has_text=MARKUP)).to_contain_text("connections: database")

    [before] = [rule for rule in target.call("group/list")["rules"] if rule["name"] == "staff"]
    admin.button("Edit staff in web").click()
    admin.dialog.get_by_label("runs:submit").check()
    admin.button("Save").click()
    expect(admin.rows("Groups").filter(has_text="staff")).to_contain_text("runs:submit")
    page.set_viewport_size({"width": 375, "height": 800})
    admin.button(f"Remove {MARKUP} in default").click()
    admin.button("Remove").click()
    expect(admin.rows("Groups")).to_have_count(1)
    admin.expect_no_sideways_scroll()
    assert target.call("group/list")["rules"] == [before | {"scopes": ["runs:read", "runs:submit"]}]


def test_a_trust_rule_is_created_edited_and_removed(admin, page, target):
    claims = admin.dialog.get_by_label("Claims")
    admin.go_to("Trust rules")
    admin.button("New rule").click()
    admin.dialog.get_by_label("Name", exact=True).fill("deploy")
    admin.dialog.get_by_label("Issuer").fill(GITHUB)
    for text, error in [("repository_id", "NAME=VALUE"), ("ref=refs/heads/main", "repository_id")]:
        claims.fill(text)
        admin.button("Create").click()
        expect(admin.dialog.get_by_role("alert")).to_contain_text(error)
    claims.fill("repository_id = 42\n\nref=refs/heads/main\nref=refs/heads/a=b")
    admin.button("Create").click()
    expect(admin.rows("Trust rules")).to_contain_text(["ref is refs/heads/main or refs/heads/a=b"])

    admin.button("Edit deploy in default").click()
    admin.dialog.get_by_label("runs:submit").check()
    admin.button("Save").click()
    expect(admin.rows("Trust rules")).to_contain_text(["runs:submit"])
    [rule] = target.call("trust/list")["rules"]
    assert rule["issuer"] == GITHUB
    assert rule["claims"] == {"repository_id": ["42"], "ref": ["refs/heads/main", "refs/heads/a=b"]}

    admin.button("Remove deploy in default").click()
    admin.button("Remove").click()
    expect(page.get_by_text("No trust rules")).to_be_visible()


def test_a_key_for_a_former_users_name_needs_a_confirmation(admin, page, target):
    target.call("team/create", name="web")
    old = target.call("key/create", name="ada", team="web", scopes=["connections:write"])
    client_of(target, old).call("connection/set", key="mine", scope="user", values={"A": "dummy"})
    target.call("key/revoke", id=old["id"])

    admin.go_to("Keys")
    admin.button("New key").click()
    admin.dialog.get_by_label("Name", exact=True).fill("ada")
    admin.dialog.get_by_role("combobox", name="Team").select_option("web")
    admin.button("Create").click()
    admin.dialog.get_by_label("This is the same ada").check()
    assert valid_keys(target) == ["admin"]
    admin.button("Create").click()
    expect(page.locator(".secret code")).to_contain_text("zsk_")
    assert target.call("key/list")["keys"][-1]["team"] == "web"
