"""Tests merge plans, and runs that wait for other runs."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from support import graph, request

import zeroshot as z

APPEND = {"step": "append", "run": "echo line >> notes.txt"}
MERGE = {"deliver": "merge"}


def plan_request(repository, **fields):
    runs = {
        "second": z.MergePlanRun(input={"task": "Two."}, needs=("first",)),
        "first": z.MergePlanRun(input={"task": "One."}),
    }
    return z.MergePlanRequest(
        title="Notes",
        repository=repository,
        branch="main",
        profile="org:ship",
        expires_at=f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}",
        **{"runs": runs} | fields,
    )


async def collect(statuses):
    return [status async for status in statuses]


async def test_a_plan_merges_its_runs_in_order(serve, forge):
    origin = serve("--no-auth", *forge.target_flags).origin
    forge.store_login(origin)
    client = z.Client(target=z.DirectTarget(origin))
    await client.profiles.set("ship", graph(APPEND, MERGE))
    notes = plan_request(forge.url, submission_key="k")
    plan = await client.submit_plan(notes)
    assert (await client.submit_plan(notes)).id == plan.id
    with pytest.raises(z.SubmissionConflictError):
        await client.submit_plan(replace(notes, title="Other"))

    *earlier, last = await collect(plan.watch())
    assert not any(status.terminal for status in earlier)
    assert last.succeeded
    assert [(run.name, run.needs) for run in last.runs] == [("first", ()), ("second", ("first",))]
    assert forge.read("notes.txt") == "line\nline"
    assert await client.list_plans() == (await client.get_plan(plan.id).wait(),) == (last,)
    assert [run.plan_id async for run in client.search_runs()] == [plan.id, plan.id]


async def test_a_plan_outlasts_a_timeout_and_a_restart_until_it_is_stopped(serve, forge, gate):
    server = serve(*forge.target_flags)
    forge.store_login("local")
    client = z.Client(target=z.HostedTarget("local"))
    await client.profiles.set("ship", graph(gate.step, MERGE))
    plan = await client.submit_plan(plan_request(forge.url))
    with pytest.raises(z.MergePlanWaitTimeout) as timeout:
        await plan.wait(wait_timeout=0.1)
    assert timeout.value.plan is plan

    changes = plan.watch()
    await anext(changes)
    watching = asyncio.create_task(collect(changes))
    server.kill()
    await asyncio.sleep(0.2)  # The first poll fails in this time.
    server.restart()

    second = (await plan.status()).runs[1]
    assert (second.state, second.waiting_reason) == ("blocked", "dependencies")
    stopped = await plan.force_stop()
    assert stopped.state == "cancelled"
    assert all(run.terminal for run in stopped.runs)
    assert (await watching)[-1] == stopped


async def test_an_invalid_or_unknown_plan_is_refused(admin, home):
    runs = {"a": z.MergePlanRun(input={}, needs=("a",))}
    with pytest.raises(z.InvalidRequestError, match="`a` needs `a`") as refused:
        await admin.submit_plan(plan_request(str(home / "remote.git"), runs=runs))
    assert refused.value.code == "request.invalid"
    with pytest.raises(z.RunNotFoundError):
        await admin.get_plan("unknown").status()


async def test_local_runs_have_no_plans():
    with pytest.raises(z.InvalidRequestError) as submit:
        await z.Client().submit_plan(plan_request("acme/app"))
    with pytest.raises(z.InvalidRequestError) as get:
        z.Client().get_plan("p")
    assert submit.value.code == get.value.code == "target.hosted_required"


def test_a_request_becomes_a_manifest():
    notes = plan_request("acme/app", submission_key="k")
    assert notes.to_dict() == {
        "schema": "zeroshot.merge-plan/v1",
        "title": "Notes",
        "source": {"repository": "acme/app", "branch": "main"},
        "profile": "org:ship",
        "expiresAt": notes.expires_at,
        "runs": {
            "first": {"input": {"task": "One."}},
            "second": {"input": {"task": "Two."}, "needs": ["first"]},
        },
    }
    with pytest.raises(TypeError):
        notes.runs["third"] = notes.runs["first"]


async def test_a_run_waits_for_the_runs_in_after(admin, gate):
    await admin.profiles.set("append", graph(APPEND), default=True)
    first = await admin.submit(request(gate.step))
    second = await admin.submit(request(APPEND, after=[first]))
    third = await admin.profiles.submit("Work.", source=None, after=[first, second.id])
    fourth = await admin.profiles.submit("Work.", after=[third])
    found = {run.run_id: run async for run in admin.search_runs()}
    assert {run_id: (set(run.after), run.is_blocked) for run_id, run in found.items()} == {
        first.id: (set(), False),
        second.id: ({first.id}, True),
        third.id: ({first.id, second.id}, True),
        fourth.id: ({third.id}, True),
    }
    with pytest.raises(TypeError, match="brackets"):
        await admin.submit(request(APPEND, after=first.id))

    gate.close()
    assert (await fourth.wait()).succeeded
