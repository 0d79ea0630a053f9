"""Tests managing triggers and the receivers of notifications."""

import json
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from support import graph

import zeroshot as z

STEP = {"step": "work", "run": "true"}


@pytest.fixture
def webhook():
    """Provides an HTTP server that records `bodies`, and answers with `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        server.status = 204
        server.origin = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def test_a_schedule_is_set_fired_paused_and_removed(admin, home, gate):
    triggers = admin.triggers
    await admin.profiles.set("work", graph(gate.step))
    options = {"profile": "org:work", "repository": str(home / "remote.git"), "task": "Work."}
    saved = await triggers.set("yearly", cron="0 9 1 1 *", time_zone="Asia/Tokyo", **options)
    assert saved.next_at.endswith("-01-01T00:00:00Z")
    with pytest.raises(z.InvalidRequestError, match="not a cron expression"):
        await triggers.set("yearly", cron="often", **options)

    limits = {"budget": {"tokens": 1000}, "max_runs_per_hour": 5}
    await triggers.set("often", every=timedelta(minutes=90), **limits, **options)
    run = await triggers.fire("often")
    details = await triggers.show("often")
    assert details.definition.on == z.TriggerEvent(kind="every", interval="90m")
    assert limits.items() <= vars(details.definition).items()
    first, second = map(datetime.fromisoformat, details.next_times[:2])
    assert second - first == timedelta(minutes=90)
    assert [(firing.outcome, firing.run_id) for firing in details.firings] == [("started", run.id)]
    assert [found.trigger async for found in admin.search_runs()] == ["often"]
    with pytest.raises(z.TargetError) as skipped:
        await triggers.fire("often")
    assert skipped.value.code == "trigger.skipped"
    gate.close()
    assert (await run.wait()).succeeded

    assert (await triggers.pause("often")).next_at is None
    assert [trigger.is_paused for trigger in await triggers.list()] == [True, False]
    assert (await triggers.resume("often")).next_at
    assert [await triggers.remove("often"), await triggers.remove("often")] == [True, False]
    with pytest.raises(z.TargetError) as missing:
        await triggers.show("often")
    assert (type(missing.value), missing.value.code) == (z.TargetError, "NOT_FOUND")


async def test_a_label_or_a_mention_has_a_webhook_with_a_secret(serve, forge):
    serve(*forge.target_flags)
    forge.store_login("local")
    client = z.Client(target=z.HostedTarget("local"))
    await client.profiles.set("work", graph(STEP))
    options = {"profile": "work", "repository": forge.url}
    label = await client.triggers.set("t", label="agent", poll="5m", **options)
    assert label.definition.on == z.TriggerEvent(kind="label", label="agent", poll="5m")
    assert label.webhook_url
    assert label.secret not in repr(label)
    assert await client.triggers.fire("t") is None

    options |= {"allowed_bots": ["ci"], "rotate_secret": True}
    mention = await client.triggers.set("t", mention="@bot", **options)
    assert mention.definition.on == z.TriggerEvent(kind="mention", word="@bot")
    assert mention.definition.allowed_bots == ("ci",)
    assert mention.secret not in (None, label.secret)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({}, "exactly one"),
        ({"every": "1h", "label": "agent"}, "exactly one"),
        ({"every": "1h", "time_zone": "UTC"}, "`time_zone` applies only"),
        ({"every": "1h", "poll": "1m"}, "`poll` applies only"),
        ({"every": "1h"}, "local runs have no triggers"),
    ],
)
async def test_a_trigger_needs_one_event_and_a_target(event, message):
    with pytest.raises(z.InvalidRequestError, match=message):
        await z.Client().triggers.set("t", profile="p", repository="acme/app", **event)


async def test_a_receiver_is_set_tested_and_removed(admin, webhook):
    notifications = admin.notifications
    saved = await notifications.set("ops", url=f"{webhook.origin}/hook", on=["failed"])
    assert (saved.origin, saved.on, saved.format) == (webhook.origin, ("failed",), "json")
    assert saved.secret not in repr(saved)
    assert (await notifications.test("ops")).last_success_at
    assert len(webhook.bodies) == 1

    webhook.status = 500
    with pytest.raises(z.TargetError) as failed:
        await notifications.test("ops")
    assert failed.value.code == "notification.failed"
    [receiver] = await notifications.list()
    assert "500" in receiver.last_failure.message

    assert not await notifications.remove("ops", scope="user")
    assert await notifications.remove("ops")
    assert await notifications.list() == ()
