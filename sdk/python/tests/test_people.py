"""Tests continuing, steering, delivering, answering and approving runs."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from dataclasses import replace

import pytest
from support import PROJECT, create_certificates, request, shell

import zeroshot as z

WORDS = "--tabs, \"not\" 'spaces'\n\n\t$HOME `x` \\n größer 日本語"
WORKER = {"step": "work", "agent": "claude", "model": "m", "prompt": "Do the task."}
APPROVAL = {"approve": "release", "prompt": "Is it fit to ship?"}
APPEND = {"step": "write", "run": "echo line >> notes.txt"}

# The worker acts on the first of these words that it finds in its prompt.
AGENT = """#!/bin/sh
case $(tee -a {prompts}) in
    *--tabs*) echo "$ANTHROPIC_API_KEY" | wc -c > second; beside='"summary":"Used tabs."';;
    *Unclear*) echo draft > first; beside='"question":"Tabs or spaces?"';;
    *Slowly*) echo early > first; touch {busy}; exec tail -f /dev/null;;
    *) echo done > first; beside='"summary":"Made it."';;
esac
echo '{{"type":"result","is_error":false,"structured_output":{{"response":null,'"$beside"'}}}}'
"""


@pytest.fixture(autouse=True)
def prompts(home, monkeypatch):
    """Installs the worker, and provides the file to which it appends its prompts."""
    (home / "tools/claude").write_text(AGENT.format(prompts=home / "prompts", busy=home / "busy"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key")
    return home / "prompts"


@pytest.fixture
def forge(home):
    """Starts a fake GitLab, and provides the URL of its repository."""
    create_certificates(home)
    shell("git clone -q --bare work app.git", cwd=home)
    command = [sys.executable, "-B", PROJECT / "tests/servers/forge", "gitlab", home]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.kill()


def task(text, *steps, **fields):
    return request(*steps, initial_input={"task": text}, **fields)


async def error_code_of(call):
    with pytest.raises(z.ZeroshotError) as refused:
        await call
    return refused.value.code


async def test_a_question_ends_the_run_and_its_answer_carries_the_work_on(client, prompts):
    run = await client.submit(task("Unclear.", WORKER))
    [item] = await run.wait_for_person()
    assert (await run.wait()).failure == "needs_answer"
    assert (item.kind, item.node, item.text) == ("question", "work", "Tabs or spaces?")
    assert await run.question() == item.text
    assert await client.inbox.list() == (item,)
    assert [found.run_id async for found in client.search_runs(needs_person=True)] == [run.id]
    assert await error_code_of(client.inbox.approve(item)) == "request.invalid"
    assert await run.successor() is None

    answered = await client.inbox.answer(item, WORDS)
    assert await answered.wait_for_person() == ()
    assert (await answered.wait()).succeeded
    assert WORDS in prompts.read_text()
    report = await answered.report()
    assert (report.task, report.summary) == ("Unclear.", "Used tabs.")
    assert [(a.kind, a.text, a.about) for a in report.additions] == [("answer", WORDS, item.text)]
    assert await run.question() is None
    assert (await run.successor()).id == answered.id
    assert [found async for found in client.search_runs(needs_person=True)] == []


async def test_a_follow_up_keeps_the_files_and_takes_the_clients_secrets(client):
    run = await client.submit(request(WORKER))
    (await run.wait()).raise_for_failure()
    for words in (" ", "a\0b", "x" * 200_000):
        assert await error_code_of(run.continue_with(words)) == "request.invalid"

    other = z.Client(target=client.target, environment={"ANTHROPIC_API_KEY": "another-dummy-key"})
    follow_up = await other.get_run(run.id).continue_with(WORDS)
    (await follow_up.wait()).raise_for_failure()
    patch = await follow_up.diff()
    assert b"+done\n" in patch and b"+18\n" in patch
    assert (await run.continue_with(WORDS)).id == follow_up.id
    assert await error_code_of(run.continue_with("Other words.")) == "run.not_resumable"
    assert [found.successor async for found in client.search_runs()] == [None, follow_up.id]


async def test_a_busy_worker_shows_its_change_and_is_steered(client, home, prompts):
    run = await client.submit(task("Slowly.", WORKER))
    while not (home / "busy").exists():
        await asyncio.sleep(0.02)
    assert (await run.diff()).endswith(b"\n+early\n")

    assert await run.steer(WORDS) == z.Acknowledgement(run_id=run.id, is_repeat=False)
    assert (await run.wait()).succeeded
    assert WORDS in prompts.read_text()
    assert [(a.kind, a.text) for a in (await run.report()).additions] == [("steering", WORDS)]
    assert (await run.steer(WORDS)).is_repeat
    assert await error_code_of(run.steer("Too late.")) == "run.not_waiting"


async def test_a_diff_of_several_parts_is_of_one_moment(admin, home, gate, monkeypatch):
    script = f"seq 300000 > numbers; pwd > {home}/workspace; {gate.step['run']}"
    run = await admin.submit(request({"step": "write", "run": script}))
    async with aclosing(run.logs()) as log:
        while (await anext(log)).message != "before":
            pass
    call = run._call

    async def call_and_edit(method, **values):
        response = await call(method, **values)
        shell(f'seq 10 > "$(cat {home}/workspace)/numbers"')
        return response

    monkeypatch.setattr(run, "_call", call_and_edit)
    assert (await run.diff()).endswith(b"\n+300000\n")
    assert (await run.diff()).endswith(b"\n+10\n")


async def test_a_verdict_is_about_the_tree_that_was_shown(client, gate):
    loop = {"loop": "change", "rounds": 2, "steps": [APPEND, APPROVAL | {"self": True}]}
    run = await client.submit(request(gate.step, loop))
    waiting = asyncio.create_task(run.wait_for_person())
    with pytest.raises(z.RunWaitTimeout):
        await run.wait_for_person(wait_timeout=0.2)
    gate.close()
    [first] = await waiting
    assert (first.kind, first.text, first.may_approve) == ("approval", APPROVAL["prompt"], True)
    assert await run.question() is None
    assert await error_code_of(client.inbox.answer(first, "Yes.")) == "request.invalid"
    with pytest.raises(z.RunWaitTimeout):
        await run.wait(wait_timeout=0.2)

    await client.inbox.reject(first, WORDS)
    [second] = await run.wait_for_person()
    assert (await client.inbox.diff(first)).endswith(b"@@\n+line\n")
    assert (await client.inbox.diff(second)).endswith(b"@@\n+line\n+line\n")
    for stale in (replace(second, tree=first.tree), replace(second, execution=first.execution)):
        assert await error_code_of(client.inbox.approve(stale)) == "run.not_waiting"
    assert (await client.inbox.reject(first, WORDS)).is_repeat

    assert not (await client.inbox.approve(second, "-Fine.")).is_repeat
    assert (await run.wait()).succeeded
    report = await run.report()
    assert [(a.kind, a.text) for a in report.additions] == [("rejection", WORDS)]
    [check] = report.checks
    assert (check.standing, check.tree, check.is_outdated) == ("accepted", second.tree, False)
    assert check.message.endswith("-Fine.")
    assert [v.signals["verdict"] for v in await run.verdicts()] == ["rejected", "accepted"]


async def test_only_a_named_group_with_the_scope_may_approve(admin):
    async def user(name, *scopes, group):
        grants = {"groups": [group]}
        key = await admin.keys.create(name, scopes=["runs:read", *scopes], grants=grants)
        return z.Client(target=z.HostedTarget("local", api_key=key.key))

    author = await user("ada", "runs:submit", "runs:approve", group="release")
    outsider = await user("bob", "runs:approve", group="design")
    reader = await user("eve", group="release")
    approver = await user("grace", "runs:approve", group="release")
    run = await author.submit(request(APPEND, APPROVAL | {"by": ["group:release"]}))
    await run.wait_for_person()
    for client in (author, outsider, reader):
        [item] = await client.inbox.list()
        assert (item.by, item.excluded, item.may_approve) == (("group:release",), ("ada",), False)
        assert await error_code_of(client.inbox.approve(item)) == "auth.forbidden"

    await approver.inbox.approve(item)
    assert (await run.wait()).succeeded
    assert [check.person for check in (await run.report()).checks] == ["grace"]


async def test_only_approved_work_is_delivered_afterwards(client, home):
    async def finished(check):
        steps = (APPEND, {"command": "check", "run": check})
        is_local = isinstance(client.target, z.LocalTarget)
        run = await client.submit(request(*steps, no_source=False, worktree=is_local))
        await run.wait()
        return run

    rejected = await finished("false")
    assert await error_code_of(rejected.deliver("push")) == "run.not_approved"
    assert await error_code_of(rejected.deliver("pr")) == "request.invalid"

    approved = await finished("true")
    delivery = await approved.deliver("push", head_branch="topic", signoff=True)
    (await delivery.wait()).raise_for_failure()
    assert shell("git show topic:notes.txt", cwd=home / "remote.git") == "line"
    assert "Signed-off-by" in shell("git log -1 topic", cwd=home / "remote.git")


async def test_a_pull_request_is_continued_by_its_url(forge, serve, home, monkeypatch):
    serve(f"--git-ca={home}/ca.pem", "--check-grace=1s")
    monkeypatch.setenv("GIT_SSL_CAINFO", f"{home}/ca.pem")
    monkeypatch.setenv("GIT_USERNAME", "writer")
    monkeypatch.setenv("GIT_PASSWORD", "writer-token-4711")
    client = z.Client(target=z.HostedTarget("local"))
    source = {"repository": forge, "branch": "main", "revision": shell("git rev-parse HEAD")}
    steps = (WORKER, {"command": "check", "run": "true"})
    run = await client.submit(request(*steps, no_source=False, source_connection="git", **source))
    (await run.wait()).raise_for_failure()
    delivery = await run.deliver("pull_request", head_branch="topic")
    (await delivery.wait()).raise_for_failure()

    url = forge.removesuffix(".git") + "/-/merge_requests/1"
    assert [found.run_id async for found in client.search_runs(pull_request=url)] == [delivery.id]
    follow_up = await client.continue_pull_request(url, WORDS)
    (await follow_up.wait()).raise_for_failure()
    assert shell("git ls-tree --name-only topic", cwd=home / "app.git") == "README\nfirst\nsecond"
