"""Kubernetes objects, cut down to what decisions need."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from ..annotations import (
    ADOPTION,
    ATTEMPT,
    GIFT,
    JOB,
    KEPT,
    KUBESPAWNER_SERVER,
    RANK,
    SIGNAL_BEFORE,
    Lease,
    Owner,
    job_name,
    parse_time,
    read_lease,
    read_owner,
)
from ..devices.dcgm import exporter_url
from ..devices.divided import Card, Room, unshared_on_cards
from ..devices.gpu_types import CLAIMED, NVIDIA_GPU, asks_for_gpus, interned, is_gpu
from ..devices.labels import Offer, read_gpus
from ..scheduling import Json, amounts, claim_names, pod_requests
from ..sources import dra, hami

Key = tuple[str, str]  # namespace and name

_CANNOT_START = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_CANNOT_START |= {"CreateContainerConfigError", "CreateContainerError", "CrashLoopBackOff"}


def key_of(manifest: Json) -> Key:
    return sys.intern(manifest["metadata"].get("namespace") or ""), manifest["metadata"]["name"]


@dataclass(frozen=True, slots=True)
class Node:
    """A Kubernetes node, with the GPUs that it offers."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Json, ...]  # only those that keep pods away
    closed: str | None  # why it takes no new pods at the moment
    allocatable: Mapping[str, int]
    offers: tuple[Offer, ...]
    problems: tuple[str, ...]
    withdrawn: tuple[tuple[str, int], ...] = ()  # by GPU resource, units that it has but does not offer
    in_cloud: bool = False  # autoscalers manage only nodes that have a cloud's ID
    quarantined: frozenset[str] = frozenset()  # the resources through which a pod could get a failed card
    cards: tuple[Card, ...] = ()  # if they can be divided by memory
    claimable: tuple[tuple[str | None, str], ...] = ()  # each card that a claim may get, by UUID and resource

    def closed_for(self, resource: str) -> str | None:
        """Why it takes no new pod that asks for this GPU resource."""
        has_failed = (NVIDIA_GPU if self.cards else resource) in self.quarantined
        return self.closed or ("out of service, as a GPU has failed" if has_failed else None)

    def offer(self, resource: str) -> Offer | None:
        if self.cards and (share := self.offers[0].type.share_named(resource)):
            return self.offers[0].divided(share)
        return next((offer for offer in self.offers if offer.type.resource == resource), None)

    @property
    def names_its_cards(self) -> bool:
        """Then what is free is not simply what it has, less what is requested."""
        return bool(self.cards or self.claimable)

    def on_withdrawn_cards(self, requests: Mapping[str, int]) -> Counter[str]:
        """The part of these requests that takes nothing from what it offers."""
        found = Counter[str]()
        for resource, uuid, units in unshared_on_cards(requests) if self.names_its_cards else ():
            if all(card.uuid != uuid for card in self.cards):
                found[resource] += units
        return found

    def room(self, left: dict[str, int]) -> dict[str, int]:
        """What is free, given what it has less the sum of the requests."""
        for resource, units in self.on_withdrawn_cards(left).items():
            left[resource] = left.get(resource, 0) - units
        return Room(self.cards, left) if self.cards else left

    def in_offered_units(self, *requests: Mapping[str, int]) -> Mapping[str, int]:
        """The sum of these requests, with shares as the cards that they break into, less withdrawn cards."""
        total = Counter[str]()
        for one in requests:
            total.update(one)
        total.subtract(self.on_withdrawn_cards(total))
        if self.cards:
            left = {name: -units for name, units in total.items()}
            total[NVIDIA_GPU] += Room(
                self.cards, left | {NVIDIA_GPU: len(self.cards) - total[NVIDIA_GPU]}
            ).divided
        return total


def is_ready(node: Json) -> bool:
    conditions = (node.get("status") or {}).get("conditions") or ()
    return any((one["type"], str(one["status"])) == ("Ready", "True") for one in conditions)


def read_node(manifest: Json) -> Node:
    spec, status = manifest.get("spec") or {}, manifest.get("status") or {}
    labels = {
        sys.intern(k): sys.intern(str(v)) for k, v in (manifest["metadata"].get("labels") or {}).items()
    }
    stated = amounts(status.get("allocatable") or status.get("capacity"))
    allocatable = _shared_amounts(tuple(stated.items()))
    capacity = amounts(status.get("capacity"))
    offers, problems = read_gpus(labels, capacity, allocatable)
    missing = ((name, capacity[name] - allocatable.get(name, 0)) for name in filter(is_gpu, capacity))
    withdrawn = tuple((name, units) for name, units in missing if units > 0)
    notes, cards = manifest["metadata"].get("annotations") or {}, tuple[Card, ...]()
    if registered := hami.read_registered(notes, labels, allocatable.get(NVIDIA_GPU, 0)):
        offers, cards, problems = registered.offers, registered.cards, registered.problems
        withdrawn = ((NVIDIA_GPU, registered.withdrawn),) if registered.withdrawn else ()
        others = {name: value for name, value in allocatable.items() if not asks_for_gpus(name)}
        whole = others | {NVIDIA_GPU: len(cards)}
        allocatable = Room(cards, whole) if cards else whole
    closed = None
    if not is_ready(manifest):
        closed = "not ready"
    elif spec.get("unschedulable"):
        closed = "cordoned"
    taints = tuple(taint for taint in spec.get("taints") or () if taint.get("effect") != "PreferNoSchedule")
    in_cloud = (spec.get("providerID") or "").partition(":")[0] not in ("", "k3s", "rke2", "kind")
    name = manifest["metadata"]["name"]
    return Node(
        name, labels, taints, closed, allocatable, _shared(offers), problems, withdrawn, in_cloud, cards=cards
    )


@lru_cache(maxsize=256)
def _shared_amounts(items: tuple[tuple[str, int], ...]) -> Mapping[str, int]:
    """Nodes of one kind have the same amounts, as have the pods of one workload."""
    return {sys.intern(name): value for name, value in items}


@lru_cache(maxsize=1024)
def _shared(offers: tuple[Offer, ...]) -> tuple[Offer, ...]:
    """A large cluster has few kinds of node, and those of one kind need not each have a copy."""
    return tuple(replace(offer, type=interned(offer.type)) for offer in offers)


class Failure(NamedTuple):
    """Why a pod or one of its containers failed, in the kubelet's words."""

    reason: str
    message: str
    image: str = ""  # of the container that cannot start, which may be a sidecar


@dataclass(frozen=True, slots=True)
class Notebook:
    """The further details of a pod that runs a hub user's server or job."""

    owner: Owner
    lease: Lease | None
    claims: tuple[str, ...]
    terminating: bool
    unschedulable: str | None  # the scheduler's message
    failure: Failure | None
    ready: bool = False
    started: float | None = None  # when it got its node
    ended: float | None = None  # when it finished, or is due to be gone
    disrupted: bool = False  # by the cluster, as opposed to being deleted or exiting
    job: str | None = None  # then `owner.server` says only whose home it uses
    time_limit: float | None = None  # which the kubelet enforces
    exit: tuple[int, str] | None = None  # the first container's code, and the kubelet's reason
    pending: bool = False  # its first container has not started
    marks_sigterm: bool = False  # a job whose runner exits with 143 after SIGTERM, whatever its command does
    rank: int | None = None  # among the pods of a job on several nodes
    deadline: float | None = None  # from its start to the kubelet's SIGTERM, which may precede `time_limit`
    began: float | None = None  # when a job's command did, which is after its image was downloaded
    has_resource_claims: bool = False


@dataclass(frozen=True, slots=True)
class Pod:
    """Any pod that takes room on a node, or that belongs to a hub user."""

    uid: str
    node: str | None
    requests: Mapping[str, int]  # empty once it has finished
    notebook: Notebook | None
    exporter: str | None = None  # its URL, if it is a dcgm-exporter

    @property
    def gpus(self) -> dict[str, int]:
        return {resource: units for resource, units in self.requests.items() if is_gpu(resource)}


def read_pod(manifest: Json) -> Pod | None:
    """None for a pod that holds nothing and is no notebook."""
    metadata, spec, status = manifest["metadata"], manifest.get("spec") or {}, manifest.get("status") or {}
    finished = status.get("phase") in ("Succeeded", "Failed")
    notebook = None
    owner, labels = read_owner(metadata), metadata.get("labels") or {}
    # Other tools, such as Dask Gateway, also name hub users on their pods.
    if owner and (
        owner.account or KUBESPAWNER_SERVER in labels or labels.get("component") == "singleuser-server"
    ):
        notebook = Notebook(
            owner,
            read_lease(metadata, owner),
            () if finished else claim_names(spec),
            "deletionTimestamp" in metadata,
            _unschedulable(status),
            # A sidecar that crashes does not end a job.
            None if JOB in labels and status.get("phase") == "Running" else _failure(status),
            status.get("phase") == "Running"
            and all(c.get("ready") for c in status.get("containerStatuses") or ()),
            _started(metadata, status) if spec.get("nodeName") else None,
            _ended(metadata, status, finished),
            status.get("reason") == "Evicted"
            or any(
                c.get("type") == "DisruptionTarget" and c.get("status") == "True"
                for c in status.get("conditions") or ()
            ),
            labels.get(JOB),
            _time_limit(metadata, spec),
            _exit(spec, status),
            status.get("phase") == "Pending",
            ATTEMPT in (metadata.get("annotations") or {}),
            _rank(metadata),
            spec.get("activeDeadlineSeconds"),
            _began(status) if JOB in labels else None,
            bool(spec.get("resourceClaims") or status.get("extendedResourceClaimStatus")),
        )
    node = spec.get("nodeName") or status.get("nominatedNodeName")
    # The scheduler evicts a pod of negative priority, such as a placeholder, to make room.
    if notebook is None and (finished or not node or (spec.get("priority") or 0) < 0):
        return None
    requests = {} if finished else pod_requests(spec, status)
    if requests and (notebook or any("/" in name for name in requests)):
        requests = _with_gpus_held(requests, manifest, notebook.lease if notebook else None)
    uid, exporter = (metadata.get("uid", ""), None) if notebook else ("", exporter_url(spec, status))
    return Pod(uid, node and sys.intern(node), _shared_amounts(tuple(requests.items())), notebook, exporter)


def _with_gpus_held(requests: dict[str, int], manifest: Json, lease: Lease | None) -> dict[str, int]:
    """A pod's requests, with its GPUs in the units of its node's offers, whatever hands them out."""
    if lease and (lease.type.is_claimed or lease.type.resource == CLAIMED):
        return requests | {lease.type.resource: round(lease.cards / lease.type.cards)}
    notes = manifest["metadata"].get("annotations") or {}
    if shares := hami.held_shares(notes, manifest["spec"], lease.type if lease else None):
        return {n: v for n, v in requests.items() if not asks_for_gpus(n)} | shares
    mapped = () if lease else dra.mapped_resources(manifest.get("status") or {})
    return {name: value for name, value in requests.items() if name not in mapped}


def slot_of(key: Key, pod: Pod) -> Key:
    """The pod name in the pod's request, which for a job is not the name that Kubernetes made up."""
    return (key[0], job_name(pod.notebook.job)) if pod.notebook and pod.notebook.job else key


def _time_limit(metadata: Json, spec: Json) -> float | None:
    deadline: int | None = spec.get("activeDeadlineSeconds")
    before = str((metadata.get("annotations") or {}).get(SIGNAL_BEFORE, ""))
    return deadline and deadline + (int(before) if before.isdecimal() and len(before) < 10 else 0)


def _rank(metadata: Json) -> int | None:
    text = str((metadata.get("annotations") or {}).get(RANK))
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _exit(spec: Json, status: Json) -> tuple[int, str] | None:
    first = (spec.get("containers") or [{}])[0].get("name")
    for container in status.get("containerStatuses") or ():
        if container.get("name") == first and (ended := (container.get("state") or {}).get("terminated")):
            return ended.get("exitCode", 0), ended.get("reason") or ""
    return None


def _seconds(*times: str | None) -> list[float]:
    return [time.timestamp() for time in map(parse_time, times) if time]


def _started(metadata: Json, status: Json) -> float | None:
    bound = [
        c.get("lastTransitionTime") for c in status.get("conditions") or () if c.get("type") == "PodScheduled"
    ]
    times = _seconds(status.get("startTime"), *bound) or _seconds(metadata.get("creationTimestamp"))
    return min(times, default=None)


def _began(status: Json) -> float | None:
    states = [
        state for c in status.get("containerStatuses") or () for state in (c.get("state") or {}).values()
    ]
    return min(_seconds(*((state or {}).get("startedAt") for state in states)), default=None)


def _ended(metadata: Json, status: Json, finished: bool) -> float | None:
    states = [(c.get("state") or {}).get("terminated") or {} for c in status.get("containerStatuses") or ()]
    exits = _seconds(*(state.get("finishedAt") for state in states)) if finished else []
    return max(exits or _seconds(metadata.get("deletionTimestamp")), default=None)


def _unschedulable(status: Json) -> str | None:
    for condition in status.get("conditions") or ():
        if condition.get("type") == "PodScheduled" and condition.get("reason") == "Unschedulable":
            return condition.get("message") or "no node fits"
    return None


def _failure(status: Json) -> Failure | None:
    if status.get("phase") in ("Succeeded", "Failed"):
        return Failure(status.get("reason") or "Exited", status.get("message") or "")
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        waiting = (container.get("state") or {}).get("waiting") or {}
        if waiting.get("reason") in _CANNOT_START:
            return Failure(waiting["reason"], waiting.get("message") or "", container.get("image") or "")
    return None


@dataclass(frozen=True, slots=True)
class Claim:
    """A PersistentVolumeClaim, with the annotations that say whose home it is."""

    name: str
    uid: str
    version: str
    created: datetime | None
    owner: Owner | None
    adoption: str | None
    volume: str | None
    storage_class: str | None
    selected_node: str | None
    access_modes: tuple[str, ...]
    deleting: bool
    kept: str | None = None
    gift: str | None = None
    requested: int | None = None  # in bytes
    capacity: int | None = None  # what its volume has, which follows `requested` when it grows
    grows_at_mount: bool = False  # its volume has grown, and its file system will when a pod mounts it
    growth_error: str | None = None  # in the storage driver's words
    is_lost: bool = False  # its volume has been deleted

    @property
    def size(self) -> int | None:
        return self.capacity or self.requested

    @property
    def is_stamped(self) -> bool:
        return self.owner is not None and self.owner.account is not None


def read_claim(manifest: Json) -> Claim:
    metadata, spec = manifest["metadata"], manifest.get("spec") or {}
    notes, status = metadata.get("annotations") or {}, manifest.get("status") or {}
    conditions = {one.get("type"): one.get("message") for one in status.get("conditions") or ()}
    return Claim(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        version=metadata.get("resourceVersion", ""),
        created=parse_time(metadata.get("creationTimestamp")),
        owner=read_owner(metadata),
        adoption=notes.get(ADOPTION),
        volume=spec.get("volumeName"),
        storage_class=spec.get("storageClassName"),
        selected_node=notes.get("volume.kubernetes.io/selected-node"),
        access_modes=tuple(spec.get("accessModes") or ()),
        deleting="deletionTimestamp" in metadata,
        kept=notes.get(KEPT),
        gift=notes.get(GIFT),
        requested=amounts((spec.get("resources") or {}).get("requests")).get("storage"),
        capacity=amounts(status.get("capacity")).get("storage"),
        grows_at_mount="FileSystemResizePending" in conditions,
        growth_error=conditions.get("ControllerResizeError") or conditions.get("NodeResizeError"),
        is_lost=status.get("phase") == "Lost",
    )


@dataclass(frozen=True, slots=True)
class Volume:
    """A PersistentVolume."""

    storage_class: str | None
    terms: tuple[Json, ...]  # the nodes that can reach it; empty for all


def read_volume(manifest: Json) -> Volume:
    spec = manifest.get("spec") or {}
    required = (spec.get("nodeAffinity") or {}).get("required") or {}
    return Volume(spec.get("storageClassName"), tuple(required.get("nodeSelectorTerms") or ()))


@dataclass(frozen=True, slots=True)
class StorageClass:
    """A StorageClass. It `follows_first_pod` if its binding mode is WaitForFirstConsumer."""

    provisioner: str
    follows_first_pod: bool
    is_default: bool
    can_expand: bool = False


def read_storage_class(manifest: Json) -> StorageClass:
    notes = manifest["metadata"].get("annotations") or {}
    return StorageClass(
        manifest.get("provisioner", ""),
        manifest.get("volumeBindingMode") == "WaitForFirstConsumer",
        notes.get("storageclass.kubernetes.io/is-default-class") == "true",
        manifest.get("allowVolumeExpansion") is True,
    )
