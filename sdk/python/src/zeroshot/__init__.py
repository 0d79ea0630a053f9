"""Starts and follows runs of coding agents, on this machine or on a Zeroshot target."""

from .cache import Cache, CacheEntry
from .client import Client
from .documents import GraphSpec, JsonValue, Preset, RuntimePlan, UniformRuntime
from .errors import (
    ClientClosedError,
    InvalidRequestError,
    ProtocolError,
    RunFailedError,
    RunNotFoundError,
    RunWaitTimeout,
    SubmissionConflictError,
    TargetError,
    ZeroshotError,
)
from .inbox import Inbox, InboxItem
from .keys import CreatedKey, KeyInfo, Keys
from .profiles import Profile, ProfileInfo, Profiles
from .report import Addition, CheckReport, RunReport, Waiver
from .request import RunRequest, SubmitOptions
from .results import (
    Acknowledgement,
    ActiveExecution,
    ExecutionUsage,
    FailureContext,
    FailureDiagnostic,
    FoundRun,
    LogEvent,
    ResolvedGitRemote,
    ResolvedSource,
    RunNetwork,
    RunResult,
    RunStatus,
    RunSummary,
    RunUsage,
    SourceForgeIdentity,
    Usage,
    Verdict,
)
from .run import Run
from .targets import DirectTarget, HostedTarget, LocalTarget, Target

__version__ = "0.1.0"

__all__ = [
    "Acknowledgement",
    "ActiveExecution",
    "Addition",
    "Cache",
    "CacheEntry",
    "CheckReport",
    "Client",
    "ClientClosedError",
    "CreatedKey",
    "DirectTarget",
    "ExecutionUsage",
    "FailureContext",
    "FailureDiagnostic",
    "FoundRun",
    "GraphSpec",
    "HostedTarget",
    "Inbox",
    "InboxItem",
    "InvalidRequestError",
    "JsonValue",
    "KeyInfo",
    "Keys",
    "LocalTarget",
    "LogEvent",
    "Preset",
    "Profile",
    "ProfileInfo",
    "Profiles",
    "ProtocolError",
    "ResolvedGitRemote",
    "ResolvedSource",
    "Run",
    "RunFailedError",
    "RunNetwork",
    "RunNotFoundError",
    "RunReport",
    "RunRequest",
    "RunResult",
    "RunStatus",
    "RunSummary",
    "RunUsage",
    "RunWaitTimeout",
    "RuntimePlan",
    "SourceForgeIdentity",
    "SubmissionConflictError",
    "SubmitOptions",
    "Target",
    "TargetError",
    "UniformRuntime",
    "Usage",
    "Verdict",
    "Waiver",
    "ZeroshotError",
]
