"""Tests submitting, inspecting, resuming and searching runs."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

import pytest
from support import CLAUDE, TWO_ROUNDS, graph, open_resources, request, shell

import zeroshot as z


async def test_a_run_has_verdicts_a_diff_and_streams_that_replay_from_a_cursor(client):
    run = await client.submit(request(TWO_ROUNDS))
    assert await run.wait() == z.RunResult(run_id=run.id, succeeded=True)

    first, second = await run.verdicts()
    assert (first.node, first.rounds, first.signals) == ("check", (1,), {"verdict": "rejected"})
    assert "too short" in first.diagnostic["message"]
    assert (second.rounds, second.signals) == ((2,), {"verdict": "accepted"})
    assert (await run.diff()).endswith(b"+line\n+line\n")

    changes = [status async for status in run.watch()]
    assert changes[-1] == await run.status()
    assert [status async for status in run.watch(after=changes[1].cursor)] == changes[2:]
    log = [event async for event in run.logs()]
    assert [event async for event in run.logs(after=log[0].cursor)] == log[1:]
    of_first = [event async for event in run.logs(execution=first.execution)]
    assert of_first == [event for event in log if event.execution == first.execution] != []


async def test_a_diff_of_several_parts_applies(client):
    run = await client.submit(request({"step": "write", "run": "seq 300000 > numbers"}))
    await run.wait()
    Path("patch").write_bytes(await run.diff())
    assert shell("git apply patch; wc -l < numbers") == "300000"


async def test_a_preset_gets_its_secret_from_the_clients_environment_and_reports_usage(client):
    environment = {"ANTHROPIC_API_KEY": "dummy-key"}
    client = z.Client(target=client.target, runtime=CLAUDE, environment=environment)
    run = await client.submit("Work.", preset=z.Preset("single-worker"), title="-a title")
    (await run.wait()).raise_for_failure()
    assert (await run.status()).title == "-a title"
    usage = await run.usage()
    assert (usage.total.input_tokens, usage.total.complete) == (5, True)
    assert [(each.harness, each.input_tokens) for each in usage.executions] == [("claude", 5)]
    assert Path("work.txt").exists() == isinstance(client.target, z.LocalTarget)


@pytest.mark.parametrize(
    "options, repeats",
    [({}, False), ({"restart": True}, True), ({"from_checkpoint": "exec-1"}, True)],
)
async def test_a_failed_run_is_resumed(client, home, options, repeats):
    count = {"step": "count", "run": f"echo once >> {home}/count"}
    run = await client.submit(request(count, {"step": "need", "run": f"cat {home}/fixed >&2"}))
    result = await run.wait()
    assert (result.failure, result.context.recorded[0].execution.node) == ("need_failed", "need")

    (home / "fixed").touch()
    successor = await run.resume(**options)
    assert (await successor.wait()).succeeded
    assert (home / "count").read_text() == "once\n" * (1 + repeats)


async def test_a_run_with_an_attachment_goes_on_with_a_corrected_graph(client, home):
    (home / "trace.log").write_text("the trace")
    read = 'grep -q "the trace" "$ZEROSHOT_ATTACHMENTS/trace.log"; test "$MODE" = ci'
    options = {"attach": [home / "trace.log"], "environment": {"variables": {"MODE": "ci"}}}
    run = await client.submit(request({"step": "read", "run": "false"}, **options))
    assert not (await run.wait()).succeeded
    successor = await run.resume(graph=graph({"step": "read", "run": read}))
    assert (await successor.wait()).succeeded
    assert await client.cache.list() == await client.cache.clear() == ()


async def test_runs_are_searched_across_pages(admin):
    await admin.profiles.set("p", graph({"succeed": "done"}), default=True)
    results = await asyncio.gather(*(admin.profiles.run("x", source=None) for _ in range(51)))
    found = [run.run_id async for run in admin.search_runs()]
    assert sorted(found) == sorted(result.run_id for result in results)


async def test_runs_are_searched_by_state_and_title(client):
    await client.run(request({"step": "a", "run": "true"}, title="Good one"))
    bad = await client.run(request({"step": "a", "run": "false"}, title="Bad one"))
    assert [found.result async for found in client.search_runs(state="failed")] == [bad]
    assert [found.title async for found in client.search_runs(title="good")] == ["Good one"]


async def test_abandoning_a_call_leaks_nothing_and_does_not_stop_the_run(client, gate):
    run = await client.submit(request(gate.step))
    before = open_resources()

    log = run.logs()
    await anext(log)
    assert open_resources() > before
    await log.aclose()
    assert open_resources() == before

    async def read_all():
        async for _ in run.watch():
            is_reading.set()

    is_reading = asyncio.Event()
    reading = asyncio.create_task(read_all())
    await is_reading.wait()
    reading.cancel()
    await asyncio.wait([reading])
    assert open_resources() == before

    with pytest.raises(z.RunWaitTimeout) as timeout:
        await run.wait(wait_timeout=0.2)
    assert open_resources() == before
    gate.close()
    assert (await timeout.value.run.wait()).succeeded


async def test_an_invalid_graph_reports_its_faults_and_starts_no_run(client):
    with pytest.raises(z.InvalidRequestError) as refused:
        await client.submit(request({"step": "a", "run": "true", "bogus": 1}))
    assert "`bogus`" in refused.value.details["faults"][0]["message"]
    assert await client.list_runs() == ()


async def test_in_docker_a_run_lists_the_hosts_that_it_was_refused(serve):
    serve(runner="docker")
    step = {"step": "fetch", "run": "curl -s http://other.example.test >&2"}
    run = await z.Client(target=z.HostedTarget("local")).submit(request(step))
    assert (await run.wait()).succeeded
    assert await run.network() == z.RunNetwork(refused=("other.example.test",))


async def test_a_local_run_takes_its_directories_from_the_target_alone(home, monkeypatch):
    monkeypatch.setenv("ZEROSHOT_TARGET", "elsewhere")
    monkeypatch.chdir(home)
    Path("process.yaml").write_text("steps: [{step: write, run: touch made}]")
    client = z.Client(target=z.LocalTarget("work", state_dir="state"))
    here = z.RunRequest(title="t", graph=Path("process.yaml"), initial_input={"task": "x"})

    assert (await client.run(replace(here, worktree=True))).succeeded
    assert not Path("work/made").exists()
    assert (await client.run(here)).succeeded
    assert Path("work/made").exists()
    assert len(os.listdir("state/local/runs")) == 2


@pytest.mark.parametrize(
    "script, error, message",
    [
        ("echo nonsense", z.ProtocolError, "not JSON"),
        ("echo {}", z.ProtocolError, "cannot understand"),
        ("true", z.ProtocolError, "printed nothing"),
        ("echo panicked >&2; exit 101", z.TargetError, "101: panicked"),
    ],
)
async def test_a_broken_binary_raises_a_zeroshot_error(home, monkeypatch, script, error, message):
    (home / "broken").write_text(f"#!/bin/sh\n{script}\n")
    (home / "broken").chmod(0o755)
    monkeypatch.setenv("ZEROSHOT_PYTHON_NATIVE_BINARY", str(home / "broken"))
    with pytest.raises(error, match=message):
        await z.Client().list_runs()


async def test_held_out_tests_judge_the_work(client, home):
    (home / "held/tests").mkdir(parents=True)
    (home / "held/tests/__init__.py").touch()
    (home / "held/tests/test_hidden.py").write_text(
        "import os, unittest\n"
        "class Hidden(unittest.TestCase):\n"
        "    def test_made(self): assert os.path.exists('made')\n"
    )
    shell(
        """mkdir tests; sed 's/made/README/' ../held/tests/test_hidden.py > tests/test_open.py
        touch tests/__init__.py; echo __pycache__ > .gitignore; git add .
        git -c user.name=t -c user.email=t@example.com commit -qm tests; git push -q origin main"""
    )
    gate = {"tests": "unit", "run": "python3 -m unittest"}
    for script, succeeded in [("touch other", False), ("touch made", True)]:
        work = {"step": "work", "run": script}
        result = await client.run(request(work, gate, held_out=home / "held", no_source=False))
        assert result.succeeded == succeeded
