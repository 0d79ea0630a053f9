"""Tests managing API keys and authenticating with them."""

import logging
import traceback
from datetime import timedelta

import pytest
from support import TWO_ROUNDS, request

import zeroshot as z


async def error_code_of(call):
    with pytest.raises(z.TargetError) as refused:
        await call
    return refused.value.code


async def test_a_key_is_created_rotated_and_revoked(admin, server):
    def client_with(created):
        return z.Client(target=z.HostedTarget(server.origin, api_key=created.key))

    old = await admin.keys.create("ci", scopes=["runs:read"], expires_in=timedelta(hours=1))
    assert old.expires_at - old.created_at == 3_600_000
    assert await client_with(old).list_runs() == ()
    assert await error_code_of(client_with(old).submit(request(TWO_ROUNDS))) == "auth.forbidden"

    new = await admin.keys.rotate(old.id, overlap=timedelta(0))
    assert await error_code_of(client_with(old).list_runs()) == "auth.expired"
    assert [key.replaced_by for key in await admin.keys.list()] == [None, new.id, None]

    assert (await admin.keys.revoke(new.id)).revoked_at
    assert await error_code_of(client_with(new).list_runs()) == "auth.revoked"
    assert await error_code_of(admin.keys.revoke("0" * 16)) == "NOT_FOUND"


async def test_the_key_comes_from_the_argument_or_else_the_environment(admin, server, monkeypatch):
    key = (await admin.keys.create("ci", scopes=["runs:read"])).key
    target = z.HostedTarget(server.origin)
    assert await z.Client(target=target, environment={"ZEROSHOT_API_KEY": key}).list_runs() == ()

    monkeypatch.setenv("ZEROSHOT_API_KEY", key)
    assert await z.Client(target=target).list_runs() == ()
    assert await error_code_of(admin.keys.list()) == "auth.forbidden"
    for client, code in [
        (z.Client(target=z.HostedTarget(server.origin, api_key="wrong")), "auth.invalid"),
        (z.Client(target=target, environment={}), "auth.missing"),
        (z.Client(target=z.DirectTarget(server.origin)), "auth.missing"),
    ]:
        assert await error_code_of(client.list_runs()) == code
        assert await error_code_of(client.submit(request(TWO_ROUNDS))) == code


async def test_a_key_never_appears_in_a_repr_log_or_error(admin, server, caplog):
    caplog.set_level(logging.DEBUG)
    created = await admin.keys.create("ci", scopes=["runs:read"])
    target = z.HostedTarget(server.origin, api_key=created.key)
    await z.Client(target=target).list_runs()
    with pytest.raises(z.InvalidRequestError) as refused:
        await z.Client(target=z.HostedTarget("local", api_key=f"{created.key}\nmore")).list_runs()
    error = traceback.format_exception(refused.value)
    assert created.key not in f"{created} {target} {caplog.text} {error}"


async def test_revoking_a_key_ends_its_stream_with_an_error(admin, gate):
    created = await admin.keys.create("ci", scopes=["runs:read"])
    run = await admin.submit(request(gate.step))
    log = z.Client(target=z.HostedTarget("local", api_key=created.key)).get_run(run.id).logs()
    await anext(log)
    await admin.keys.revoke(created.id)
    with pytest.raises(z.TargetError, match="revoked"):
        async for _ in log:
            pass


async def test_local_runs_have_no_keys():
    with pytest.raises(z.InvalidRequestError) as refused:
        await z.Client().keys.list()
    assert refused.value.code == "target.hosted_required"
