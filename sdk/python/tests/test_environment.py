"""Tests what a client reads from its environment: the target, the key and a run's secrets."""

import pytest
from support import graph, request

import zeroshot as z


async def test_the_environment_selects_the_default_target(admin, server, monkeypatch):
    key = await admin.keys.create("ci", scopes=["runs:submit", "runs:read"])
    monkeypatch.setenv("ZEROSHOT_TARGET", server.origin)
    monkeypatch.setenv("ZEROSHOT_API_KEY", key.key)
    assert (await z.Client().run(request({"step": "work", "run": "true"}))).succeeded
    with_secrets = z.Client(environment={"TOKEN": "a-secret"})
    assert (await with_secrets.run(request({"step": "work", "run": "true"}))).succeeded
    assert [found.submitter async for found in admin.search_runs()] == ["ci", "ci"]

    with pytest.raises(z.TargetError):
        await z.Client(environment={"ZEROSHOT_TARGET": server.origin}).list_runs()


async def test_a_key_without_a_target_starts_no_local_run(monkeypatch):
    client = z.Client()
    failing = {"step": "work", "run": "false"}
    await client.profiles.set("failing", graph(failing), default=True)
    failed = client.get_run((await client.run(request(failing))).run_id)

    monkeypatch.setenv("ZEROSHOT_API_KEY", "a-key")
    monkeypatch.setenv("ZEROSHOT_TARGET", "")
    for start in (
        client.submit(request(failing)),
        client.profiles.submit("x"),
        failed.resume(),
        z.Client(environment={}).submit(request(failing)),
    ):
        with pytest.raises(z.TargetError, match="ZEROSHOT_TARGET") as refused:
            await start
        assert refused.value.code == "target.required"
    assert len(await client.list_runs()) == 1
    assert not (await z.Client(target=z.LocalTarget()).run(request(failing))).succeeded


async def test_a_stored_connection_wins_unless_the_environment_is_preferred(client, monkeypatch):
    scope = "user" if isinstance(client.target, z.LocalTarget) else "org"
    stored = {"scope": scope, "key": "db", "values": {"TOKEN": "stored"}}
    await client._transport.call("connection/set", stored)
    monkeypatch.setenv("TOKEN", "shell")
    step = {"step": "work", "run": "test $TOKEN = shell", "connections": {"db": ["TOKEN"]}}
    await client.profiles.set("p", graph(step), default=True)

    assert (await client.run(request(step, prefer_env_secrets=True))).succeeded
    assert (await client.profiles.run("x", source=None, prefer_env_secrets=True)).succeeded
    first = await client.submit(request(step))
    assert not (await first.wait()).succeeded
    second = await first.resume()
    assert not (await second.wait()).succeeded
    assert (await (await second.resume(prefer_env_secrets=True)).wait()).succeeded
