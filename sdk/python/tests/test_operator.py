"""Tests managing users, groups and teams, and an operator's view of a target."""

import pytest
from support import CLAUDE, request

import zeroshot as z


def client_with(created, **options):
    return z.Client(target=z.HostedTarget("local", api_key=created.key), **options)


async def test_removing_a_user_ends_their_runs_and_the_keys_that_they_made(admin, gate):
    key = await admin.keys.create("ann", scopes=["admin"])
    ann = client_with(key)
    bot = await ann.keys.create("bot", scopes=["runs:read"])
    assert (bot.kind, bot.created_by) == ("api", key.id)
    run = await ann.submit(request(gate.step))

    [planned] = await admin.users.remove("ann", dry_run=True)
    assert planned.runs == (run.id,)
    assert [key.name for key in planned.keys_for_others] == ["bot"]
    assert (await ann.whoami()).name == "ann"

    await admin.users.remove("ann", hand_over=True)
    assert [user.name for user in await admin.users.list()] == ["admin", "bot"]
    assert (await admin.get_run(run.id).wait()).failure == "force_stopped"
    assert (await client_with(bot).whoami()).scopes == ("runs:read",)
    with pytest.raises(z.TargetError, match="bot"):
        await admin.users.allow("bot")


async def test_a_group_gets_rights_only_in_a_team_that_exists(admin):
    await admin.create_team("payments")
    with pytest.raises(z.TargetError, match="payments"):
        await admin.groups.set("dev", scopes=["runs:read"], team="paymnets")
    rule = await admin.groups.set("dev", scopes=["runs:read"], team="payments")
    assert await admin.groups.list() == (rule,)
    await admin.groups.remove("dev", team="payments")
    assert await admin.groups.list() == ()


async def test_an_operator_sees_every_team_and_server(admin):
    await admin.create_team("web")
    key = await admin.keys.create("ann", scopes=["runs:read", "runs:submit"], team="web")
    ann = client_with(key, environment={"ANTHROPIC_API_KEY": "dummy-key"})
    worker = z.Preset("single-worker")
    assert (await ann.run("Work.", preset=worker, runtime=CLAUDE, no_source=True)).succeeded

    assert [run async for run in admin.search_runs()] == []
    assert [run.team async for run in admin.search_runs(all_teams=True)] == ["web"]
    assert [run.submitter async for run in admin.search_runs(team="web")] == ["ann"]
    [row] = (await admin.spend()).rows
    assert (row.name, row.team, row.unpriced_tokens, row.cost_usd) == ("ann", "web", 5, None)
    assert (await admin.spend(by="team", team="default")).total.tokens == 0
    [server] = (await admin.list_servers()).servers
    assert (server.state, server.report.version) == ("serving", z.__version__)

    assert not (await ann.whoami()).is_operator
    with pytest.raises(z.TargetError) as refused:
        await ann.list_servers()
    assert refused.value.code == "auth.forbidden"
