"""October 2025 in Berlin, where the clocks went back on the 26th, written into a running hub's ledger."""

from datetime import datetime

from gpuspawner.ledger.store import Store
from gpuspawner.model.usage.prices import PriceList
from gpuspawner.model.usage.records import Record

BILLING = {"timezone": "Europe/Berlin", "currency": "EUR"}


def ledger_of(hub, url=None):
    return Store(url or f"sqlite:///{hub.folder}/gpuspawner.sqlite", f"{hub.namespace}/jupyterhub")


def at(text):
    return datetime.fromisoformat(f"2025-{text}").timestamp()


def past_lease(user, account, group, gpu, cards, start, end):
    names = f"{account}{start}", user, account, "", group, gpu.lower(), gpu, gpu
    return Record(*names, 1, cards, "n", "ns/p", at(start), at(end), at(end), "stopped")


def past_prices(since, **prices):
    return PriceList(since, at(since), "EUR", prices, at(since))
