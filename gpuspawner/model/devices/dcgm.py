"""Read dcgm-exporter's series, in any of its label schemes. A value that is in doubt is left out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ..scheduling import Json

GPU_UTIL = "DCGM_FI_DEV_GPU_UTIL"
ENGINE_ACTIVE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
MEMORY_USED = "DCGM_FI_DEV_FB_USED"
MEMORY_FREE = "DCGM_FI_DEV_FB_FREE"
MEMORY_RESERVED = "DCGM_FI_DEV_FB_RESERVED"
XID = "DCGM_FI_DEV_XID_ERRORS"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"

# The most that each can be. Old exporters print sentinels, from 2147483632 up, for "not supported".
METRICS: Mapping[str, float] = {
    GPU_UTIL: 100,
    ENGINE_ACTIVE: 1,
    MEMORY_USED: 2**24,
    MEMORY_FREE: 2**24,
    MEMORY_RESERVED: 2**24,
    XID: 1000,
    ENERGY: 2**47 - 1,
}

# With KUBERNETES_VIRTUAL_GPUS, a held card has these once for itself, and once for each pod's processes.
_PER_PROCESS = frozenset({GPU_UTIL, MEMORY_USED})

# A program's own faults, which leave the card in order. NVIDIA's device plugin ignores the same.
_HARMLESS_XIDS = frozenset({0, 13, 31, 43, 45, 68, 109})


@dataclass(frozen=True, slots=True)
class Sample:
    """One value of one of the exporter's series."""

    metric: str
    labels: Mapping[str, str]
    value: float
    at: float


@dataclass(frozen=True, slots=True)
class Reading:
    """The figures of one card or MIG slice, for one pod or for none. None always means unknown."""

    uuid: str  # the card's, also for its slices
    at: float
    node: str | None = None
    index: str | None = None  # as nvidia-smi counts
    slice: str | None = None  # the id of its MIG instance
    namespace: str | None = None
    pod: str | None = None
    pod_uid: str | None = None
    shared: bool = False  # so its figures may be another pod's
    utilisation: float | None = None  # 0 to 100
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    xid: int | None = None  # the code of the last error; 0 for none
    energy: float | None = None
    moved_at: float | None = None  # when the card's energy counter was last seen to change
    mean_utilisation: float | None = None  # of the scrapes of which `utilisation` is the peak

    @property
    def device(self) -> tuple[str, str | None]:
        return self.uuid, self.slice

    @property
    def is_faulty(self) -> bool:
        return self.xid is not None and self.xid not in _HARMLESS_XIDS


def _label(labels: Mapping[str, str], *names: str) -> str | None:
    return next((labels[name] for name in names if labels.get(name)), None)


def _holder(labels: Mapping[str, str]) -> tuple[str | None, str | None]:
    # Prometheus puts the exporter's own pod in `pod`, and renames the label that clashes with it.
    return (
        _label(labels, "exported_namespace", "pod_namespace", "namespace"),
        _label(labels, "exported_pod", "pod_name", "pod"),
    )


def origin_of(labels: Mapping[str, str]) -> tuple[str | None, ...]:
    """The card, its slice, and the scrape target that reported them."""
    return (
        _label(labels, "UUID", "uuid"),
        _label(labels, "GPU_I_ID"),
        labels.get("job"),
        labels.get("instance"),
    )


def _signs_of_a_holder(samples: list[Sample]) -> tuple[bool, ...]:
    """A card's own series has fewer of these than a pod's, even if it bears the exporter's pod."""
    return (
        any(_holder(s.labels)[1] for s in samples),
        any(_label(s.labels, "exported_pod", "pod_name") for s in samples),
        any(_label(s.labels, "exported_pod_uid", "pod_uid") for s in samples),
        any(s.metric not in _PER_PROCESS for s in samples),
    )


def _of_holders(current: list[list[Sample]], latest: float) -> list[list[Sample]]:
    """Each pod's samples, with the card's own figures in place of the pod's.

    The pod's are 0 whenever the exporter cannot tell whose a process is.
    """
    if len(current) == 1:
        return current
    signs = [_signs_of_a_holder([s for s in series if s.at == latest]) for series in current]
    holders: list[list[Sample]] = []
    of_card: dict[tuple[str, float], float] = {}
    for series, found in zip(current, signs, strict=True):
        if found == max(signs):
            holders.append(series)
        else:
            of_card |= {(s.metric, s.at): s.value for s in series}
    return [[replace(s, value=of_card.get((s.metric, s.at), s.value)) for s in series] for series in holders]


def readings_of(samples: Iterable[Sample], span: float = 0, node: str | None = None) -> list[Reading]:
    """Each device as last scraped, with its peak utilisation in the `span` before.

    `node` is given if it is known where the exporter runs, and then wins over what the exporter says.
    """
    scraped: dict[tuple[str | None, ...], list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.metric in METRICS and (origin := origin_of(sample.labels))[0]:
            scraped[origin].append(sample)
    readings = []
    for (uuid, instance, *_), found in scraped.items():
        latest = max(sample.at for sample in found)
        by_holder: dict[tuple[str | None, str | None], list[Sample]] = defaultdict(list)
        for sample in found:
            if sample.at >= latest - span:
                by_holder[_holder(sample.labels)].append(sample)
        current = [series for series in by_holder.values() if any(s.at == latest for s in series)]
        holders = _of_holders(current, latest)
        readings += [
            _reading(str(uuid), instance, series, latest, node, shared=len(holders) > 1) for series in holders
        ]
    return readings


def _reading(
    uuid: str, instance: str | None, samples: list[Sample], at: float, node: str | None, shared: bool
) -> Reading:
    valid = [sample for sample in samples if 0 <= sample.value <= METRICS[sample.metric]]
    now = {sample.metric: sample.value for sample in valid if sample.at == at}
    # Under MIG, GPU_UTIL is absent or always 0.
    scales = {ENGINE_ACTIVE: 100} if instance else {ENGINE_ACTIVE: 100, GPU_UTIL: 1}
    loads: dict[float, float] = defaultdict(float)  # by scrape
    for sample in valid:
        if sample.metric in scales:
            loads[sample.at] = max(loads[sample.at], sample.value * scales[sample.metric])
    labels = next(sample.labels for sample in samples if sample.at == at)
    used, free = now.get(MEMORY_USED), now.get(MEMORY_FREE)
    return Reading(
        uuid,
        at,
        node or _label(labels, "Hostname", "hostname"),
        _label(labels, "gpu"),
        instance,
        *_holder(labels),
        pod_uid=_label(labels, "exported_pod_uid", "pod_uid"),
        shared=shared or bool(labels.get("vgpu")),
        utilisation=max(loads.values()) if at in loads else None,
        mean_utilisation=sum(loads.values()) / len(loads) if at in loads else None,
        memory_used_mib=used,
        memory_total_mib=None if used is None or free is None else used + free + now.get(MEMORY_RESERVED, 0),
        xid=int(now[XID]) if XID in now else None,
        energy=now.get(ENERGY),
    )


def exporter_url(spec: Json, status: Json) -> str | None:
    """Where a pod serves these metrics, if it is a running dcgm-exporter."""
    for container in spec.get("containers") or ():
        if "dcgm-exporter" in f"{container.get('name')} {container.get('image')}":
            address = status.get("podIP")
            if not address or status.get("phase") != "Running":
                return None
            ports = sorted(container.get("ports") or (), key=lambda port: port.get("name") != "metrics")
            host = f"[{address}]" if ":" in address else address
            return f"http://{host}:{ports[0].get('containerPort') if ports else 9400}/metrics"
    return None
