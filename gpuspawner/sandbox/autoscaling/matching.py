"""Whether a pod accepts a node's labels and taints."""

import operator
from collections.abc import Iterable, Mapping

from ..api import Object

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}


def meets(labels: Mapping[str, str], requirements: Iterable[Object]) -> bool:
    return all(_meets(labels.get(each["key"]), each) for each in requirements)


def _meets(value: str | None, requirement: Object) -> bool:
    values = requirement.get("values") or []
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case other:
            return value is not None and value.isdigit() and _COMPARISONS[other](int(value), int(values[0]))


def alternatives(pod: Object) -> list[list[Object]]:
    """Lists of requirements, of which a node has to meet one."""
    spec = pod["spec"]
    selected = [{"key": k, "operator": "In", "values": [v]} for k, v in spec.get("nodeSelector", {}).items()]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return [selected + term.get("matchExpressions", []) + term.get("matchFields", []) for term in terms]


def untolerated(pod: Object, taints: Iterable[Object]) -> Object | None:
    def tolerates(toleration: Object, taint: Object) -> bool:
        return (
            toleration.get("key", taint["key"]) == taint["key"]
            and toleration.get("effect", taint["effect"]) == taint["effect"]
            and (
                toleration.get("operator") == "Exists"
                or toleration.get("value", "") == taint.get("value", "")
            )
        )

    for taint in taints:
        tolerated = any(tolerates(each, taint) for each in pod["spec"].get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return taint
    return None
