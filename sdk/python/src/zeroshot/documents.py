"""Graphs and runtimes"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Self, TypeAlias

JsonValue: TypeAlias = bool | int | float | str | list["JsonValue"] | dict[str, "JsonValue"] | None


@dataclass(frozen=True)
class Preset:
    """A built-in [template](../guide.md#templates).

    `delivery` is a [mode](../delivery.md) such as `push` or `pull_request`. `pull_request_feedback`
    is `consider`, or `ignore` to send no review comment back for repair.
    """

    name: str
    _: KW_ONLY
    delivery: str | None = None
    pull_request_feedback: str = "consider"


@dataclass(frozen=True)
class _Document:
    document: Mapping[str, JsonValue]

    def __post_init__(self) -> None:
        object.__setattr__(self, "document", self.to_dict())

    @classmethod
    def from_dict(cls, value: Mapping[str, JsonValue]) -> Self:
        """Creates a document from a copy of a JSON object."""
        return cls(value)

    def to_dict(self) -> dict[str, JsonValue]:
        """Returns a copy of the JSON object."""
        return deepcopy(dict(self.document))


class GraphSpec(_Document):
    """A graph in the [full](../graphs.md) or the [short](../short-form.md) form.

    The graph is validated when it is used.
    """


class RuntimePlan(_Document):
    """A [binding for each node](../graphs.md#runtime-plans) of a graph.

    The plan is validated when it is used.
    """


@dataclass(frozen=True, kw_only=True)
class UniformRuntime:
    """A runtime that uses the same [agent](../agents.md) for every node.

    `connections` names the variables that the nodes get, by connection key. `active_memory` and
    `global_agents` are accepted for compatibility, and start no agent.
    """

    harness: str
    provider: str
    model: str
    effort: str | None = None
    size: str = "medium"
    session_scope: str = "execution"
    connections: Mapping[str, tuple[str, ...]] | None = None
    active_memory: Mapping[str, JsonValue] | None = None
    global_agents: Mapping[str, JsonValue] | None = None

    def to_dict(self) -> dict[str, JsonValue]:
        """Returns the runtime in the JSON format of `--uniform-runtime-config`."""
        document: dict[str, JsonValue] = {
            "harness": self.harness,
            "provider": self.provider,
            "model": self.model,
            "size": self.size,
            "sessionScope": self.session_scope,
        }
        if self.effort is not None:
            document["effort"] = self.effort
        if self.connections is not None:
            document["connections"] = {key: [*names] for key, names in self.connections.items()}
        if self.active_memory is not None:
            document["activeMemory"] = deepcopy(dict(self.active_memory))
        if self.global_agents is not None:
            document["globalAgents"] = deepcopy(dict(self.global_agents))
        return document


Graph: TypeAlias = GraphSpec | Preset | PathLike[str]
Runtime: TypeAlias = RuntimePlan | UniformRuntime
