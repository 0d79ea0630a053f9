"""The inbox"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ._wire import decode, params, protocol_errors
from .errors import InvalidRequestError
from .results import Acknowledgement

if TYPE_CHECKING:
    from .client import Client
    from .run import Run


@dataclass(frozen=True, kw_only=True)
class InboxItem:
    """An approval that a run waits for, or the question with which it has ended.

    `text` is the question, or the `prompt` of the `approve` step. An approval is about the Git
    `tree`, and times out at `until`. `by` names who may decide, unless anyone may, and `excluded`
    names the task's authors, who may not approve. `may_approve` and `may_reject` say what the
    caller may do.
    """

    run_id: str
    title: str
    submitter: str
    kind: Literal["approval", "question"]
    execution: str
    node: str
    text: str
    since: int
    until: int | None = None
    tree: str | None = None
    by: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    may_approve: bool
    may_reject: bool


class Inbox:
    """What runs need from [people](../people.md), as `Client.inbox`.

    A verdict needs the scope `runs:approve`, and is about the item's tree and execution only. If
    the run no longer waits for that item, the call raises `TargetError` with the code
    `run.not_waiting`.
    """

    def __init__(self, client: "Client") -> None:
        self._client = client

    async def list(self, *, run_id: str | None = None) -> tuple[InboxItem, ...]:
        """Returns the items of all runs, newest run first, or those of one run.

        It returns 200 items at most. `Client.search_runs(needs_person=True)` finds every run that
        has one.
        """
        response = await self._client._transport.call("inbox/list", params(run_id=run_id))
        with protocol_errors():
            return tuple(decode(InboxItem, item) for item in response["items"])

    async def diff(self, item: InboxItem) -> bytes:
        """Returns the change that the item is about, as a patch for `git apply`."""
        return await self._client.get_run(item.run_id).diff(tree=item.tree)

    async def approve(self, item: InboxItem, words: str | None = None) -> Acknowledgement:
        """Approves the item's tree, and the run goes on. `words` are a remark for the record."""
        return await self._decide("run/approve", item, words)

    async def reject(self, item: InboxItem, words: str) -> Acknowledgement:
        """Sends the item's tree back for repair. `words` tell the worker what must change."""
        return await self._decide("run/reject", item, words)

    async def answer(self, item: InboxItem, words: str) -> "Run":
        """Answers a question as `Run.continue_with` does, and returns the new run."""
        if item.kind != "question":
            raise InvalidRequestError(f"`{item.node}` needs a verdict; use `approve` or `reject`")
        return await self._client.get_run(item.run_id).continue_with(words)

    async def _decide(self, method: str, item: InboxItem, words: str | None) -> Acknowledgement:
        # Without a tree, the target would apply the verdict to whatever waits at that moment.
        if item.tree is None:
            message = f"the item of `{item.node}` has no tree to judge; a question needs `answer`"
            raise InvalidRequestError(message)
        verdict = params(run_id=item.run_id, execution=item.execution, tree=item.tree, words=words)
        return decode(Acknowledgement, await self._client._transport.call(method, verdict))
