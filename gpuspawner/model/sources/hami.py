"""HAMi, which lets pods share a card by memory and advertises each card as many `nvidia.com/gpu`.

A node's offer is its whole cards. A share is a type of its own, which `divided.py` fits onto them.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ..devices.divided import Card, on_card
from ..devices.gpu_types import CARD_PARTS, NVIDIA_GPU, GpuType, is_gpu, share_mib, share_resource
from ..devices.labels import PRODUCT, Offer, driver_of
from ..devices.models import known_model
from ..scheduling import Json, all_containers, container_requests

REGISTER = "hami.io/node-nvidia-register"
CORDON = "hami.io/device-cordon"
ALLOCATED = "hami.io/vgpu-devices-allocated"
PACKING = "hami.io/gpu-scheduler-policy"
WEBHOOK = "hami.io/webhook"
MEMORY, PERCENTAGE, CORES = CARD_PARTS

_UNREADABLE = f"Its annotation {REGISTER} cannot be read, so its GPUs are unknown; see HAMi's device plugin."


class Registered(NamedTuple):
    """What a node has, by HAMi's account."""

    offers: tuple[Offer, ...]
    cards: tuple[Card, ...] = ()  # those that take new work
    withdrawn: int = 0
    problems: tuple[str, ...] = ()


def read_registered(notes: Mapping[str, str], labels: Mapping[str, str], slots: int) -> Registered | None:
    """A node's cards, or None if HAMi is not at work there. `slots` is its allocatable nvidia.com/gpu."""
    if not (slots and notes.get(REGISTER)):
        return None
    try:
        devices = _devices(notes[REGISTER].strip())
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        return Registered((), problems=(_UNREADABLE,))
    if slots <= len(devices) and all(is_healthy and card.slots > 1 for card, _, is_healthy in devices):
        return None  # the annotation has outlasted HAMi, and NVIDIA's own plugin offers each card once
    cordoned = {uuid.strip() for uuid in notes.get(CORDON, "").split(",")}
    cards = tuple(card for card, _, is_healthy in devices if is_healthy and card.uuid not in cordoned)
    models, problems = {model for _, model, _ in devices}, []
    if withdrawn := len(devices) - len(cards):
        problems.append(
            f"{withdrawn} of {len(devices)} cards are unhealthy or cordoned in HAMi; "
            "see its device plugin's log."
        )
    if len(models) > 1:
        problems.append("It has more GPUs than its labels describe, so their model counts as unknown.")
    if not cards:
        return Registered((), (), withdrawn, tuple(problems))
    model = models.pop() if len(models) == 1 else None
    memory, most = min(card.memory_mib for card in cards), min(card.slots for card in cards)
    gpu, known = (
        GpuType(NVIDIA_GPU, model, memory, "none", 1, source="hami", max_shares=most),
        known_model(model),
    )
    selector = ((PRODUCT, labels[PRODUCT]),) if labels.get(PRODUCT) else ()
    offer = Offer(gpu, len(cards), selector, known.compute if known else None, driver_of(labels))
    return Registered((offer,), cards, withdrawn, tuple(problems))


def _devices(text: str) -> list[tuple[Card, str | None, bool]]:
    """Each card, its model and its health. Newer releases write JSON, which leaves out what is false."""
    if text.startswith("["):
        rows = [
            (one["id"], one["count"], one["devmem"], one.get("type", ""), one.get("health") is True)
            for one in json.loads(text)
        ]
    else:
        split = [entry.split(",") for entry in text.split(":") if entry]
        rows = [(uuid, n, mib, name, health == "true") for uuid, n, mib, _, name, _, health, *_ in split]
    found = [
        (Card(str(uuid), int(mib), int(slots)), name.removeprefix("NVIDIA-") or None, is_healthy)
        for uuid, slots, mib, name, is_healthy in rows
    ]
    if not found or not all(0 < card.slots < 2**20 and 0 < card.memory_mib < 2**31 for card, _, _ in found):
        raise ValueError(text)
    return found


def asked_shares(spec: Json) -> dict[str, int] | None:
    """A pod's GPUs, with each size of share as a resource. None if it names none of HAMi's resources."""
    if not any(map(_names_parts, all_containers(spec))):
        return None
    asked = Counter[str]()
    for container in _lasting(spec, all_containers(spec)):
        gpus = {name: n for name, n in container_requests(container).items() if is_gpu(name) and n}
        if _names_parts(container):  # HAMi's webhook adds one card where none is named
            gpus[_share_in(container) or NVIDIA_GPU] = gpus.pop(NVIDIA_GPU, 1)
        asked.update(gpus)
    return dict(asked) or None


def _names_parts(container: Json) -> bool:
    return not container_requests(container).keys().isdisjoint(CARD_PARTS)


def _lasting(spec: Json, containers: list[Json]) -> list[Json]:
    """The containers that keep their cards for the pod's life, which init containers do not."""
    return [c for c in containers if c.get("restartPolicy") == "Always" or c in spec["containers"]]


def _share_in(container: Json) -> str | None:
    """The resource of the share that a container asks for, or None for a whole card.

    As in HAMi, MiB go before a percentage.
    """
    asked = container_requests(container)
    if asked.get(CORES, 0) >= 100:  # it shares the card with nobody
        return None
    if asked.get(MEMORY, 0) > 0:
        return share_resource(asked[MEMORY])
    return f"{NVIDIA_GPU}.{asked[PERCENTAGE]}percent" if 0 < asked.get(PERCENTAGE, 0) < 100 else None


def held_shares(notes: Mapping[str, str], spec: Json, granted: GpuType | None) -> dict[str, int] | None:
    """A pod's GPUs as HAMi's scheduler has placed them, or else as it asks. None without HAMi.

    `granted` is the type of its lease, whose resource it keeps whatever HAMi has made of the size.
    """
    if (asked := asked_shares(spec)) and granted:
        asked = {granted.resource: sum(asked.values())}
    held = Counter[str]()
    # One list for each container, of which older releases leave out the init containers.
    lists = str(notes.get(ALLOCATED, "")).removesuffix(";").split(";")
    for container, listed in zip(reversed(all_containers(spec)), reversed(lists), strict=False):
        # Under dynamic MIG, the slice's place follows the card's UUID in brackets.
        cards = re.findall(r"([^,:\[]+)(?:\[[^,:]*\])?,NVIDIA,([0-9]{1,9}),([0-9]{1,9})", listed)
        for uuid, mib, cores in cards if _lasting(spec, [container]) else ():
            if int(cores) >= 100 or not int(mib) or (granted and not share_mib(granted.resource)):
                held.update([NVIDIA_GPU, on_card(NVIDIA_GPU, uuid)])
            else:
                resource = granted.resource if granted else share_resource(int(mib))
                held.update([resource, on_card(resource, uuid, int(mib))])
    return dict(held) or asked


def pass_by(pod: Json) -> None:
    """HAMi's webhook takes any pod with nvidia.com/gpu, and its scheduler knows only its own nodes."""
    pod["metadata"].setdefault("labels", {}).setdefault(WEBHOOK, "ignore")


def ask_scheduler(pod: Json) -> None:
    """Have HAMi give a pod what it has been counted for."""
    # By default HAMi spreads shares over all cards, and so leaves none whole.
    pod["metadata"].setdefault("annotations", {}).setdefault(PACKING, "binpack")
    for container in all_containers(pod["spec"]):
        asked = container_requests(container)
        if asked.get(NVIDIA_GPU) and not (asked.get(MEMORY) or asked.get(PERCENTAGE)):
            # Or it would get the cluster's default size, if an admin has set one.
            container["resources"].setdefault("limits", {})[PERCENTAGE] = "100"
