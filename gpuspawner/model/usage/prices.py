"""What an hour of a GPU costs, now and in the past."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..devices.models import detail, is_model
from ..policy.schema import Policy
from .periods import bounds


@dataclass(frozen=True, slots=True)
class PriceList:
    """The policy's prices from one moment until the next list, as the ledger records them."""

    id: str
    at: float
    currency: str | None
    prices: Mapping[str, float]
    first_at: float  # from when it applies instead, if the hub has never had prices

    @classmethod
    def of(cls, policy: Policy, at: float) -> "PriceList":
        month_began, _ = bounds("month", at, policy.timezone)
        return cls(f"prices@{at:.6f}", at, policy.currency, policy.prices, month_began)


def currencies_in(lists: Sequence[PriceList], since: float, until: float) -> list[tuple[float, str | None]]:
    """The currency of a period's prices, and each change of it, with its time. Empty if there were no prices.

    Prices that name no currency are taken to be in that of their neighbours.
    """
    ends = [*(one.at for one in lists[1:]), math.inf]
    priced = [
        one for one, end in zip(lists, ends, strict=False) if one.prices and one.at < until and end > since
    ]
    named = [one for one in priced if one.currency] or priced
    return [
        (one.at, one.currency)
        for n, one in enumerate(named)
        if not n or one.currency != named[n - 1].currency
    ]


def card_price(prices: Mapping[str, float], model: str | None, type_name: str) -> float | None:
    """The price of a whole card for an hour. Of several keys that name it, the longest says most.

    It goes by no more than the ledger keeps of a GPU type, so that the form and the bill agree.
    """
    memory = re.search(r" (\d+) GB$", type_name)
    keys = [key for key in prices if is_model(key, model, int(memory[1]) if memory else None)]
    return prices[max(keys, key=lambda key: (detail(key), key))] if keys else None


def price_text(amount: float, currency: str | None) -> str:
    """With two decimals, or up to four for the price of a small share."""
    number = re.sub(r"0{1,2}$", "", f"{amount:,.4f}")
    return f"{number} {currency}" if currency else number
