"""The fake forge's clock, which tests can shift, and the vendors' time formats.

Credentials and rate limits expire by the real clock, so a shift does not lock a client out.
"""

import time
from datetime import UTC, datetime

# How many seconds the forge's clock is ahead of the real one.
offset: float = 0


def now() -> float:
    """Returns the forge's time in seconds since the epoch, rounded to milliseconds."""
    return round(time.time() + offset, 3)


def timestamp(seconds: float | None = None) -> str:
    """Formats a time with whole seconds, as GitHub does. The default is the current time."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now() if seconds is None else seconds))


def precise_timestamp(seconds: float) -> str:
    """Formats a time with milliseconds, as GitLab does."""
    text = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def parse(text: str) -> float | None:
    """Returns the seconds since the epoch of an ISO 8601 time, or None if it is invalid."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
