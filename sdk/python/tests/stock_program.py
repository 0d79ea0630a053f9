"""A program that uses only the released SDK's features, and prints the results.

`test_stock.py` runs it with both SDKs and compares their output.
"""

import asyncio
import sys

import zeroshot as z

CLAUDE = z.UniformRuntime(harness="claude", provider="anthropic", model="m")


async def show_error(call):
    try:
        print("no error", await call)
    except (z.ZeroshotError, TypeError, ValueError) as error:
        print(type(error).__name__, isinstance(error, z.InvalidRequestError) and error.code)
        return error


async def main(kind, location):
    target = getattr(z, kind)(location)
    preset = z.Preset("single-worker")
    environment = {"ANTHROPIC_API_KEY": "dummy-key"}
    client = z.Client(target=target, preset=preset, runtime=CLAUDE, environment=environment)
    async with client:
        print(await client.list_presets(), sorted(CLAUDE.to_dict().items()))
        result = await client.run("Work.", submission_key="first")
        run = client.get_run(result.run_id)
        print(result, (await run.status()).result, [status async for status in run.watch()])
        print([(line.cursor, line.execution, line.level, line.target) async for line in run.logs()])
        print(await client.run("Work.", submission_key="first") == result)
        conflict = await show_error(client.submit("Other work.", submission_key="first"))
        print(conflict.existing_run_id == run.id)

        graph = await client.get_preset("single-worker")
        crash = z.RunRequest(
            title="c", graph=graph, initial_input={"task": "Crash."}, runtime=CLAUDE
        )
        failed = await client.run(crash)
        print(graph, failed)
        try:
            failed.raise_for_failure()
        except z.RunFailedError as error:
            print(error.result == failed)

        timeout = await show_error(client.run("Idle.", wait_timeout=0.1))
        print((await timeout.run.force_stop()).failure)
        print(
            [(run.title, run.phase, run.force_stop_requested) for run in await client.list_runs()]
        )

        await show_error(client.get_run("01900000-0000-7000-8000-000000000000").status())
        await show_error(anext(run.watch(after="junk")))
        await show_error(run.wait(wait_timeout=-1))
        await show_error(client.submit("Work.", colour="red"))
        await show_error(client.submit(crash, title="twice"))
        await show_error(client.submit("Work.", preset=z.Preset("unknown")))
        await show_error(client.submit("Work.", preset=z.Preset("x", pull_request_feedback="no")))
        await show_error(z.Client(target=target).submit("Work."))
    await show_error(run.status())


asyncio.run(main(*sys.argv[1:]))
