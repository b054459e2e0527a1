"""The annotations that say whose a pod or a claim is. They are stored, so their format is permanent."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from fractions import Fraction
from typing import Any, Literal, get_args

from pydantic import TypeAdapter

from .devices.gpu_types import GpuType, Source, interned, is_gpu

HUB = "gpuspawner/hub"
ACCOUNT = "gpuspawner/account"
USER = "gpuspawner/user"
SERVER = "gpuspawner/server"
LEASE = "gpuspawner/lease"
TICKET = "gpuspawner/request"
ADOPTION = "gpuspawner/adoption"
KEPT = "gpuspawner/kept"
GIFT = "gpuspawner/gift"
ATTEMPT = "gpuspawner/attempt"  # on a job's pod
RANK = "batch.kubernetes.io/job-completion-index"  # which the Job controller gives each of a gang's pods
JOB = "gpuspawner/job"  # its id, as a label
SWEEP = "gpuspawner/sweep"  # its id, as a label of its record
SIGNAL_BEFORE = "gpuspawner/signal-before"  # on a job's pod: the seconds from its deadline to its time limit

KUBESPAWNER_USER = "hub.jupyter.org/username"
KUBESPAWNER_SERVER = "hub.jupyter.org/servername"

DEFAULT_HUB = "jupyterhub"


def job_name(job_id: str) -> str:
    """The name of both a job's ConfigMap and its Job. A run's bare number would read like a pod's rank."""
    return f"gpujob-{job_id.replace('-', '-run')}"


_JOB_POD = re.compile(r"(?:.*/)?gpujob-([a-z0-9]{6}(?:-run[0-9]+)?)(?:-[0-9]+)?-[a-z0-9]{5}")


def job_of_pod(name: str) -> str | None:
    """The id of the pod's job. Kubernetes adds a suffix to the Job's name, and before that any rank."""
    found = _JOB_POD.fullmatch(name)
    return found[1].replace("-run", "-") if found else None


def parse_time(text: object) -> datetime | None:
    try:
        time = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Account:
    """A hub user, by id and creation time. Names change hands and SQLite reuses ids."""

    id: int
    created: datetime

    def __str__(self) -> str:
        return f"{self.id}@{self.created.isoformat()}"

    @classmethod
    def parse(cls, text: str | None) -> "Account | None":
        number, _, time = (text or "").partition("@")
        created = parse_time(time)
        return cls(int(number), created) if re.fullmatch(r"[0-9]{1,30}", number) and created else None

    def is_same(self, other: "Account | None") -> bool:
        if other is None or other.id != self.id:
            return False
        if self.created.microsecond and other.created.microsecond:
            return self.created == other.created
        return abs((self.created - other.created).total_seconds()) < 1  # MySQL keeps whole seconds


@dataclass(frozen=True, slots=True)
class Owner:
    """The user and server that a pod or claim belongs to. KubeSpawner's own objects have no account."""

    hub: str
    user: str
    account: Account | None = None
    server: str = ""

    def annotations(self) -> dict[str, str]:
        return {HUB: self.hub, ACCOUNT: str(self.account), USER: self.user, SERVER: self.server}

    def is_account(self, other: "Owner | None") -> bool:
        return bool(other and other.hub == self.hub and self.account and self.account.is_same(other.account))


@dataclass(frozen=True)
class HubIdentity:
    """What tells this hub's pods and claims from another hub's."""

    name: str
    labelled: str  # what KubeSpawner's labels call it
    namespace: str | None  # None where each user has their own

    def made(self, owner: Owner) -> bool:
        return owner.hub == (self.name if owner.account else self.labelled)


def hub_of_labels(labels: Mapping[str, str]) -> str:
    """zero-to-jupyterhub labels everything with its release's name."""
    return labels.get("app.kubernetes.io/instance") or labels.get("release") or DEFAULT_HUB


def read_owner(metadata: Mapping[str, Any]) -> Owner | None:
    notes = metadata.get("annotations") or {}
    if HUB in notes:
        return Owner(
            notes[HUB], notes.get(USER, ""), Account.parse(notes.get(ACCOUNT)), notes.get(SERVER, "")
        )
    if KUBESPAWNER_USER in notes:
        hub = hub_of_labels(metadata.get("labels") or {})
        return Owner(hub, notes[KUBESPAWNER_USER], None, notes.get(KUBESPAWNER_SERVER, ""))
    return None


Borrowed = Literal["lent", "preemptible", "reservation", "grant"]


@dataclass(frozen=True, slots=True)
class Terms:
    """When a lease may be taken back. With the defaults, it is promised to run undisturbed."""

    # "lent" GPUs go back to a guarantee or a reservation. The others go to anyone who waits: those of a
    # "preemptible" job, and those that have outlasted their "reservation" or their "grant".
    borrowed: Borrowed | None = None
    reservation: str | None = None  # the id of the one that it is held under
    granted: bool = False  # whether it is held under a grant
    min_run_time: float | None = None  # after which it may have to make way for a larger request
    displaced: tuple[str, ...] = ()  # the jobs that made way for it, and for which it therefore never does

    @property
    def preemptible(self) -> bool:
        return self.borrowed == "preemptible"


TERMS = TypeAdapter(Terms)
_LATER_FIELDS = ("source", "max_shares", "card_mib")  # of a type; an older release cannot read them


@dataclass(frozen=True, slots=True)
class Lease:
    """GPUs that someone holds."""

    id: str
    owner: Owner
    cards: Fraction
    type: GpuType
    profile: str = ""
    groups: frozenset[str] = frozenset()  # those of its owner at the grant that had limits or reservations
    hub_namespace: str = ""  # hubs in different namespaces may share a name
    charged_group: str | None = None
    job: str | None = None  # the id of the job that holds it, in place of a server
    terms: Terms = Terms()
    replaces: str | None = None  # for a switch, which has no pod: the lease that its server now holds
    nodes: int = 1  # of its job. Each of a gang's pods has the same lease, whose `cards` are one pod's

    def annotation(self) -> str:
        return json.dumps(
            {
                "id": self.id,
                "cards": str(self.cards),
                "type": {k: v for k, v in asdict(self.type).items() if v or k not in _LATER_FIELDS},
                "profile": self.profile,
                "groups": sorted(self.groups),
                "hub_namespace": self.hub_namespace,
                "charged_group": self.charged_group,
            }
            | ({} if self.terms == Terms() else {"terms": asdict(self.terms)})
            | ({} if self.nodes == 1 else {"nodes": self.nodes})
        )


def _are(kind: Any, values: Iterable[object]) -> bool:
    return all(isinstance(value, kind) for value in values)


def read_lease(metadata: Mapping[str, Any], owner: Owner) -> Lease | None:
    try:
        data = json.loads(metadata["annotations"][LEASE])
        gpu = GpuType(**data["type"])
        # Any tenant can write this, and Fraction would work out 1e999999999 to the last digit.
        if not re.fullmatch(r"[0-9./]{1,60}", str(data["cards"])):
            return None
        cards, groups = Fraction(data["cards"]), frozenset(data["groups"])
        home, charged = data["hub_namespace"], data.get("charged_group")
        job = (metadata.get("labels") or {}).get(JOB)
        texts = data["id"], data["profile"], home, *groups
        if not (_are(str, texts) and _are(str | None, (charged, gpu.model, gpu.sharing, gpu.mig_profile))):
            return None
        if gpu.source not in (None, *get_args(Source)):
            return None
        sizes = [n for n in (gpu.memory_mib, gpu.replicas, gpu.max_shares, gpu.card_mib) if n is not None]
        if not (is_gpu(gpu.resource) and _are(int, sizes) and all(0 < size < 2**60 for size in sizes)):
            return None
        terms = TERMS.validate_python(data.get("terms", {}))
        nodes = data["nodes"] if job and type(data.get("nodes")) is int and data["nodes"] > 1 else 1
        lease_id, profile = data["id"], data["profile"]
        return Lease(
            lease_id, owner, cards, interned(gpu), profile, groups, home, charged, job, terms, nodes=nodes
        )
    except (KeyError, RecursionError, TypeError, ValueError, ZeroDivisionError):
        return None  # the pod is then counted from its requests
