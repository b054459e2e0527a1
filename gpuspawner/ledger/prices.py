"""The history of prices. A list is only ever added, so no change of price reaches back."""

import json

import sqlalchemy as sa

from ..model.usage.prices import PriceList
from .tables import prices


def price_lists(connection: sa.Connection, hub: str) -> list[PriceList]:
    rows = connection.execute(prices.select().where(prices.c.hub == hub).order_by(prices.c.at))
    return [PriceList(row.id, row.at, row.currency, json.loads(row.prices), row.at) for row in rows]


def add_prices(connection: sa.Connection, hub: str, new: PriceList) -> float | None:
    """Returns from when the prices have changed, if they have."""
    known = price_lists(connection, hub)
    if not known:
        is_news, at = bool(new.prices), new.first_at
    else:
        last = known[-1]
        is_news, at = new.at > last.at and (new.prices, new.currency) != (last.prices, last.currency), new.at
    if not is_news:
        return None
    row = {"hub": hub, "id": new.id, "at": at, "currency": new.currency, "prices": json.dumps(new.prices)}
    connection.execute(prices.insert(), row)
    return at
