"""Tests acting with a login or a CI job's id token."""

import asyncio
import json

import pytest
from support import Issuer, request

import zeroshot as z

JOB = {"repository_id": "42", "repository": "acme/app", "ref": "refs/heads/main"}
WORK = {"step": "work", "run": "true"}


@pytest.fixture(scope="module")
def issuer():
    issuer = Issuer()
    yield issuer
    issuer.kill()


@pytest.fixture
def actions(issuer):
    """The variables of a job in GitHub Actions."""
    issuer.post("/test/state", {"job": JOB})
    return {
        "ACTIONS_ID_TOKEN_REQUEST_URL": f"{issuer.url}/actions/token?api-version=2.0",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "request-token",
    }


async def trust(admin, issuer):
    claims = {"repository_id": "42", "ref": ["refs/heads/main", "refs/heads/next"]}
    scopes = ["runs:read", "runs:submit"]
    return await admin.trust_rules.set("app-ci", issuer=issuer.url, claims=claims, scopes=scopes)


@pytest.mark.parametrize("system", ["github", "gitlab"])
async def test_a_ci_job_needs_only_its_id_token(
    system, admin, server, issuer, actions, monkeypatch
):
    rule = await trust(admin, issuer)
    assert await admin.trust_rules.list() == (rule,)
    token = issuer.post("/test/token", JOB | {"aud": server.origin})
    variables = actions if system == "github" else {"ZEROSHOT_ID_TOKEN": token}
    for name, value in (variables | {"ZEROSHOT_TARGET": server.origin}).items():
        monkeypatch.setenv(name, value)

    job = z.Client(environment={"TOKEN": "a-secret"})
    for identity in await asyncio.gather(job.whoami(), job.whoami(), z.Client().whoami()):
        assert (identity.name, identity.kind, identity.job.ref) == ("app-ci", "ci", JOB["ref"])
    assert (await job.run(request(WORK))).succeeded
    assert [run.ci.repository async for run in job.search_runs()] == ["acme/app"]

    operator = z.Client(target=z.HostedTarget("local"), environment={})
    assert [user.logins for user in await operator.users.list() if user.name == "app-ci"] == [1]
    await operator.trust_rules.remove("app-ci")
    with pytest.raises(z.TargetError):
        await job.whoami()


async def test_the_key_is_chosen_in_the_order_of_the_cli(admin, server, issuer, actions, home):
    await trust(admin, issuer)
    scopes = ["runs:read", "runs:submit"]
    key = await admin.keys.create("key", scopes=scopes)
    login = await admin.keys.create("login", scopes=scopes)
    token = issuer.post("/test/token", JOB | {"aud": server.origin})

    async def user_with(environment):
        client = z.Client(target=z.HostedTarget("local"), environment=environment)
        name = (await client.whoami()).name
        await client.submit(request(WORK))  # This goes through the binary.
        assert (await anext(client.search_runs())).submitter == name
        return name

    assert await user_with(actions) == "admin"
    (home / ".config/zeroshot/logins.json").write_text(json.dumps({server.origin: login.key}))
    assert await user_with(actions) == "login"
    assert await user_with({"ZEROSHOT_ID_TOKEN": token}) == "app-ci"
    assert await user_with({"ZEROSHOT_ID_TOKEN": token, "ZEROSHOT_API_KEY": key.key}) == "key"
    assert (await z.Client(target=z.HostedTarget(f"{server.origin}/")).whoami()).name == "login"


async def test_a_refused_id_token_is_explained_and_not_shown(admin, server, issuer):
    await trust(admin, issuer)
    token = issuer.post("/test/token", JOB | {"aud": "https://other.example"})
    job = z.Client(target=z.HostedTarget(server.origin), environment={"ZEROSHOT_ID_TOKEN": token})
    with pytest.raises(z.TargetError, match="audience") as refused:
        await job.whoami()
    assert refused.value.code == "auth.id_token"
    assert token not in str(refused.value)


async def test_a_local_run_gets_no_id_token(actions):
    environment = actions | {"ZEROSHOT_ID_TOKEN": "a-token"}
    local = z.Client(target=z.LocalTarget(), environment=environment)
    assert (await local.run(request({"step": "work", "run": "! env | grep ID_TOKEN"}))).succeeded
    for name in environment:
        with pytest.raises(z.ZeroshotError, match=name):
            await local.submit(request(WORK | {"connections": {"ci": [name]}}))

    with pytest.raises(z.TargetError) as refused:
        await z.Client(environment=environment).submit(request(WORK))
    assert refused.value.code == "target.required"
