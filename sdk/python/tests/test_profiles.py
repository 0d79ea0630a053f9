"""Tests storing profiles and starting runs from them."""

from pathlib import Path

import pytest
from support import TWO_ROUNDS, graph, shell

import zeroshot as z

READS_SOURCE = graph({"command": "check", "run": "grep hello README"})


async def test_a_profile_is_stored_run_and_deleted(client):
    profiles = client.profiles
    stored = await profiles.set("two", graph(TWO_ROUNDS), environment={"variables": {"A": "b"}})
    assert stored == await profiles.get("two")
    assert stored.runtime.to_dict()["nodes"].keys() == {"write", "check"}
    assert stored.environment["variables"] == {"A": "b"}

    await profiles.set_default("two")
    assert await profiles.list() == (
        z.ProfileInfo(name="two", scope=stored.scope, is_default=True),
    )
    assert (await profiles.run("Work.")).succeeded
    assert (
        await profiles.run({"task": "Work."}, name=f"{stored.scope}:two", source=None)
    ).succeeded

    await profiles.set_default(None)
    with pytest.raises(z.TargetError) as missing:
        await profiles.get()
    assert missing.value.code == "profile.not_found"
    assert [await profiles.delete("two"), await profiles.delete("two")] == [True, False]


async def test_a_conditional_write_keeps_a_newer_profile(client):
    profiles = client.profiles
    first = await profiles.set("p", READS_SOURCE, create_only=True)
    second = await profiles.set("p", graph(TWO_ROUNDS), expected_revision=first.revision)
    for condition in ({"create_only": True}, {"expected_revision": first.revision}):
        with pytest.raises(z.TargetError) as conflict:
            await profiles.set("p", READS_SOURCE, **condition)
        assert conflict.value.code == "profile.conflict"
    assert await profiles.get("p") == second


async def test_a_profile_runs_on_a_commit(client, home):
    await client.profiles.set("read", READS_SOURCE)
    url = str(home / "remote.git")
    revision = shell("git rev-parse HEAD; rm README")
    remote = z.ResolvedGitRemote(url=url)
    source = z.ResolvedSource(repository=url, branch="main", revision=revision, remote=remote)
    assert (await client.profiles.run("Work.", name="read", source=source)).succeeded
    assert [found.source async for found in client.search_runs()] == [source]


async def test_a_profile_on_a_target_runs_without_the_binary(admin, monkeypatch):
    await admin.profiles.set("two", graph(TWO_ROUNDS), default=True)
    monkeypatch.delenv("ZEROSHOT_PYTHON_NATIVE_BINARY")
    first = await admin.profiles.run("Work.", source=None, submission_key="k")
    assert first.succeeded

    with pytest.raises(z.SubmissionConflictError) as conflict:
        await admin.profiles.submit("Other work.", source=None, submission_key="k")
    assert conflict.value.existing_run_id == first.run_id
    with pytest.raises(z.InvalidRequestError):
        await admin.profiles.submit({"task": 7}, source=None)
    with pytest.raises(z.TargetError, match="has no binary"):
        await admin.profiles.submit("Work.")


async def test_the_default_profile_of_a_repository_runs_in_a_worktree():
    Path(".zeroshot").mkdir()
    Path(".zeroshot/default.yaml").write_text("steps: [{step: write, run: touch made}]")
    run = await z.Client().profiles.submit("Work.", source="worktree")
    assert (await run.wait()).succeeded
    assert b"b/made" in await run.diff()
    assert not Path("made").exists()
