"""Triggers"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from ._transport import call_target
from ._wire import Object, decode, params, protocol_errors, to_list
from .documents import JsonValue
from .errors import InvalidRequestError
from .profiles import Scope
from .run import Run

if TYPE_CHECKING:
    from .client import Client

DURATION_UNITS = {
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "m": timedelta(minutes=1),
    "s": timedelta(seconds=1),
}


@dataclass(frozen=True, kw_only=True)
class TriggerEvent:
    """What makes a trigger fire. The fields that do not belong to its `kind` are None.

    `cron` has an `expression`, and may have a `time_zone`. `every` has an `interval`, such as `2h`.
    `label` has a `label` and `mention` has a `word`, and both may have a `poll` interval.
    """

    kind: Literal["cron", "every", "label", "mention"]
    expression: str | None = None
    time_zone: str | None = None
    interval: str | None = None
    label: str | None = None
    word: str | None = None
    poll: str | None = None


@dataclass(frozen=True, kw_only=True)
class TriggerDefinition:
    """What a trigger runs, and when. `Triggers.set` describes the fields."""

    on: TriggerEvent
    profile: str
    profile_scope: Scope | None = None
    repository: str
    branch: str | None = None
    connection: str | None = None
    task: str | None = None
    input: dict[str, JsonValue] = field(default_factory=dict)
    budget: dict[str, JsonValue] = field(default_factory=dict)
    max_runs_per_hour: int
    allowed_bots: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Firing:
    """One tick, label or comment that a trigger has acted on.

    `url` is the page of the issue or pull request. `reason` says why the firing was skipped, or
    what it waits for. `run_state` is the present state of the run that it has started.
    """

    at: str
    cause: str
    url: str | None = None
    outcome: Literal["started", "continued", "waiting", "skipped"]
    reason: str | None = None
    run_id: str | None = None
    run_state: Literal["queued", "running", "succeeded", "failed"] | None = None


@dataclass(frozen=True, kw_only=True)
class Trigger:
    """A stored trigger. Its runs have the rights and limits of the key named `owner`.

    `next_at` is the next tick of a schedule that is not paused. `webhook_url` is where the forge
    can report a label or a mention. `problem` says why the trigger cannot fire at present.
    """

    name: str
    owner: str
    definition: TriggerDefinition
    is_paused: bool
    next_at: str | None = None
    webhook_url: str | None = None
    problem: str | None = None
    last_firing: Firing | None = None


@dataclass(frozen=True, kw_only=True)
class SavedTrigger(Trigger):
    """A trigger that has just been set.

    The target returns the webhook's `secret` only when it is new, and `repr` omits it.
    """

    secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class TriggerDetails(Trigger):
    """A trigger with its next five ticks, and its latest 100 firings, newest first."""

    next_times: tuple[str, ...]
    firings: tuple[Firing, ...]


class Triggers:
    """Manages the triggers that start runs on a target, as `Client.triggers`.

    An unknown name raises `TargetError` with the code `NOT_FOUND`, except in `remove`.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def set(
        self,
        name: str,
        *,
        profile: str,
        repository: str,
        cron: str | None = None,
        time_zone: str | None = None,
        every: timedelta | str | None = None,
        label: str | None = None,
        mention: str | None = None,
        poll: timedelta | str | None = None,
        task: str | None = None,
        input: Mapping[str, JsonValue] | None = None,
        branch: str | None = None,
        connection: str | None = None,
        budget: Mapping[str, JsonValue] | None = None,
        max_runs_per_hour: int | None = None,
        allowed_bots: Sequence[str] = (),
        rotate_secret: bool = False,
    ) -> SavedTrigger:
        """Validates a trigger, and stores it as a new or a replaced one.

        Give exactly one of `cron`, `every`, `label` and `mention`. `cron` has five fields, and its
        `time_zone` is UTC by default. For a `label` or a `mention`, `poll` is how often the forge
        is asked, which is every minute by default. A duration may be a string such as `2h`.

        `profile` may begin with a scope, as in `org:review`. `task` is the task of a schedule's
        runs; for a label or a mention, it comes before the issue's text. `input` has further fields
        of each run's input. The runs use the target's stored connections, and `connection` chooses
        the one with the Git credentials.

        `budget` limits each run, and is [as in the API](api.md#budget), such as `{"costUsd": 5}`.
        `max_runs_per_hour` is 60 by default. The labels and mentions of a bot count only if it is
        in `allowed_bots`. `rotate_secret` replaces the webhook's secret.
        """
        scope, _, bare_name = profile.rpartition(":")
        definition = params(
            on=_event_params(
                cron=cron, time_zone=time_zone, every=every, label=label, mention=mention, poll=poll
            ),
            profile=bare_name,
            profile_scope=scope or None,
            repository=repository,
            branch=branch,
            connection=connection,
            task=task,
            input=None if input is None else dict(input),
            budget=None if budget is None else dict(budget),
            max_runs_per_hour=max_runs_per_hour,
            allowed_bots=to_list("allowed_bots", allowed_bots),
        )
        saved = await self._call(
            "trigger/set", name=name, definition=definition, rotate_secret=rotate_secret
        )
        return decode(SavedTrigger, saved)

    async def list(self) -> tuple[Trigger, ...]:
        """Returns the team's triggers, ordered by name."""
        response = await self._call("trigger/list")
        with protocol_errors():
            return tuple(decode(Trigger, trigger) for trigger in response["triggers"])

    async def show(self, name: str) -> TriggerDetails:
        """Returns a trigger with its next ticks and its recent firings."""
        return decode(TriggerDetails, await self._call("trigger/show", name=name))

    async def fire(self, name: str) -> Run | None:
        """Starts a schedule's run now, and returns it.

        For a label or a mention, it polls the forge now, and returns None. Raises `TargetError`
        with the code `trigger.skipped` if a schedule starts no run, as when its last run is going.
        """
        response = await self._call("trigger/fire", name=name)
        with protocol_errors():
            run_id = response.get("runId")
        return None if run_id is None else Run(self._client, run_id)

    async def pause(self, name: str) -> Trigger:
        """Keeps a trigger from firing until it is resumed. Its runs continue."""
        return decode(Trigger, await self._call("trigger/pause", name=name))

    async def resume(self, name: str) -> Trigger:
        """Lets a paused trigger fire again, for the ticks, labels and mentions from now on."""
        return decode(Trigger, await self._call("trigger/resume", name=name))

    async def remove(self, name: str) -> bool:
        """Deletes a trigger and its history, and returns whether it existed. Its runs continue."""
        response = await self._call("trigger/remove", name=name)
        with protocol_errors():
            return bool(response["deleted"])

    async def _call(self, method: str, **values: object) -> Any:
        return await call_target(self._client._transport, "triggers", method, params(**values))


def _event_params(
    *,
    cron: str | None,
    time_zone: str | None,
    every: timedelta | str | None,
    label: str | None,
    mention: str | None,
    poll: timedelta | str | None,
) -> Object:
    kinds = list(params(cron=cron, every=every, label=label, mention=mention))
    if len(kinds) != 1:
        raise InvalidRequestError("give exactly one of `cron`, `every`, `label` and `mention`")
    kind = kinds[0]
    if time_zone is not None and kind != "cron":
        raise InvalidRequestError(f"`time_zone` applies only to `cron`; remove it from `{kind}`")
    if poll is not None and kind not in ("label", "mention"):
        message = f"`poll` applies only to `label` and `mention`; remove it from `{kind}`"
        raise InvalidRequestError(message)
    return params(
        kind=kind,
        expression=cron,
        time_zone=time_zone,
        interval=_format_duration(every),
        label=label,
        word=mention,
        poll=_format_duration(poll),
    )


def _format_duration(duration: timedelta | str | None) -> str | None:
    """Formats a duration in the largest unit that divides it, since the target shows it as sent."""
    if not isinstance(duration, timedelta):
        return duration
    for suffix, unit in DURATION_UNITS.items():
        if not duration % unit:
            return f"{duration // unit}{suffix}"
    return f"{duration // timedelta(milliseconds=1)}ms"
