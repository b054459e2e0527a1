"""Sums of resources."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from kubernetes.utils import parse_quantity

from ..api import Object

Amounts = dict[str, Decimal]


def parse(quantities: Mapping[str, object] | None) -> Amounts:
    return {name: parse_quantity(quantity) for name, quantity in (quantities or {}).items()}


def written(amounts: Amounts) -> dict[str, str]:
    def quantity(amount: Decimal) -> str:
        if amount % 1:
            return f"{int(amount * 1000)}m"
        return f"{int(amount) >> 20}Mi" if amount and not amount % 2**20 else str(int(amount))

    return {name: quantity(amount) for name, amount in amounts.items()}


def total(parts: Iterable[Amounts]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = result.get(name, Decimal(0)) + amount
    return result


def fits(wanted: Amounts, room: Amounts) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in wanted.items())


def requests_of(pod: Object) -> Amounts:
    def of(container: Object) -> Amounts:
        return parse(container.get("resources", {}).get("requests"))

    first = pod["spec"].get("initContainers", [])
    sidecars = [container for container in first if container.get("restartPolicy") == "Always"]
    result = total([{"pods": Decimal(1)}, *map(of, [*sidecars, *pod["spec"]["containers"]])])
    for container in first:
        result |= {name: amount for name, amount in of(container).items() if amount > result.get(name, 0)}
    return result
