"""Spend"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Spend:
    """Tokens and their cost, in US dollars.

    `cost_usd` is None if any of the tokens have no price. `known_cost_usd` is the cost of the rest.
    """

    tokens: int
    cost_usd: float | None
    known_cost_usd: float
    unpriced_tokens: int


@dataclass(frozen=True, kw_only=True)
class SpendRow(Spend):
    """The spend of one team, user, repository, model or day. Only a user's row has a `team`."""

    name: str
    team: str | None
    is_removed: bool = False


@dataclass(frozen=True, kw_only=True)
class SpendReport:
    """What runs have cost. Days are in order, and other rows have the most expensive first.

    The days are UTC dates, such as `2027-01-31`.
    """

    by: str
    first_day: str
    last_day: str
    rows: tuple[SpendRow, ...]
    total: Spend
    list_prices_date: str
