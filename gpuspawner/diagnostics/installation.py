"""Does the hub have the rights, the storage and the keeper that it needs?"""

import posixpath

from ..model.cluster.objects import read_storage_class
from ..model.sources.dra import read_slice
from ..model.wording import listing
from . import fixes
from .evidence import Evidence, Hub, Objects, Right, dig, known, name_of, subject_of
from .findings import Finding, NotChecked, Outcomes, Severity
from .hubs import pod_spec, set_in_python, volume_at

_LEDGER_FILE = "gpuspawner.sqlite"
_HUB_FOLDER = "/srv/jupyterhub"
_FLEETING = {"emptyDir", "ephemeral", "configMap", "secret", "projected"}
_MARK_DEFAULT = (
    "kubectl annotate storageclass {} storageclass.kubernetes.io/is-default-class=true --overwrite"
)


def _rights(resources: str, verbs: str, group: str = "", everywhere: bool = False) -> list[Right]:
    return [Right(verb, name, group, everywhere) for name in resources.split() for verb in verbs.split()]


_KUBESPAWNER = [
    *_rights("pods", "get list watch create delete"),
    *_rights("persistentvolumeclaims", "get list watch create delete"),
    *_rights("events", "list watch"),
]
_ADD_ON = [
    *_rights("persistentvolumeclaims", "patch"),
    *_rights("nodes persistentvolumes", "list watch", everywhere=True),
    *_rights("storageclasses", "list watch", "storage.k8s.io", everywhere=True),
]
_SECRETS = _rights("secrets", "list create delete")
_ALL_PODS = _rights("pods", "list watch", everywhere=True)
_JOBS = [
    *_rights("jobs", "get list create delete", "batch"),
    *_rights("configmaps", "list create patch delete"),
    *_rights("pods/log", "get"),
]
_GANGS = [*_rights("services", "create"), *_rights("networkpolicies", "list create", "networking.k8s.io")]
_EXEC = _rights("pods/exec", "get create")
_KARPENTER = _rights("nodepools nodeclaims", "list watch", "karpenter.sh", everywhere=True)
_DRA = [
    *_rights("resourceslices", "list watch", "resource.k8s.io", everywhere=True),
    *_rights("deviceclasses", "get", "resource.k8s.io", everywhere=True),
    *_rights("resourceclaimtemplates", "get list watch create delete", "resource.k8s.io"),
    *_rights("resourceclaims", "get", "resource.k8s.io"),
]
_ALL_CLAIMS = _rights("resourceclaims", "list watch", "resource.k8s.io", everywhere=True)
_CLAIM_EVENTS = _rights("events", "list", everywhere=True)


def needed_rights(objects: Objects) -> list[Right]:
    karpenter = [*_KARPENTER, *_CLAIM_EVENTS] if objects.seen("NodePool") else []
    dra = [*_DRA, *_ALL_CLAIMS] if any(map(read_slice, objects.seen("ResourceSlice"))) else []
    return [*_KUBESPAWNER, *_ADD_ON, *_SECRETS, *_ALL_PODS, *_JOBS, *_GANGS, *_EXEC, *karpenter, *dra]


def _rights_text(rights: list[Right]) -> str:
    verbs: dict[str, list[str]] = {}
    for right in rights:
        verbs.setdefault(right.resource, []).append(right.verb)
    return "; ".join(f"{listing(names, 'or')} {resource}" for resource, names in verbs.items())


def hub_rights(evidence: Evidence) -> Outcomes:
    denied, hub = known(evidence.denied), evidence.hub
    subject = f"serviceaccount/{hub.namespace}/{hub.account}"
    chart = (
        f"Install or upgrade the gpuspawner chart in {hub.namespace} with `hub.serviceAccount={hub.account}`"
    )
    delivers, has_jobs = hub.setting("deliver_client") is not False, evidence.policy_or_default.jobs.enabled

    def lacks(severity: Severity, group: list[Right], effect: str, fix: str = f"{chart}.") -> Outcomes:
        if lacking := [right for right in denied if right in group]:
            yield Finding(severity, subject, f"The hub may not {_rights_text(lacking)}, so {effect}.", fix)

    yield from lacks(
        "error", _KUBESPAWNER, "it cannot run servers", "Set zero-to-jupyterhub's `rbac.create: true`."
    )
    yield from lacks("error", _ADD_ON, "it cannot see GPUs or look after homes")
    unstored = "reservations, grants and the owners of shared folders cannot be stored"
    undelivered = ", and notebooks lack the gpuspawner command and JupyterLab's stop warnings"
    yield from lacks("error" if delivers else "warning", _SECRETS, unstored + undelivered * delivers)
    yield from lacks("error", _DRA, "it cannot use the GPUs of the DRA driver")
    yield from lacks("error", _KARPENTER, "Karpenter's pools are not offered")
    if has_jobs:
        yield from lacks("error", _JOBS, "no job can be submitted")
        yield from lacks("warning", _GANGS, "no job can have several nodes")
        yield from lacks("warning", _EXEC, "`gpuspawner jobs exec` and `gpuspawner shell` are refused")
    for group, lack in (
        (_ALL_PODS, "list and watch the pods of all namespaces, so what is free reads as unknown"),
        (
            _ALL_CLAIMS,
            "list and watch the ResourceClaims of all namespaces, so what is free reads as unknown",
        ),
        (_CLAIM_EVENTS, "list the events of all namespaces, so a cloud's quota reads as a stock-out"),
    ):
        if any(right in group for right in denied):
            yield Finding(
                "warning", subject, f"The hub may not {lack}.", f"{chart} and `rbac.readAllPods=true`."
            )


def keeper_silent(evidence: Evidence) -> Outcomes:
    if problem := known(evidence.keeper).problem:
        namespace = evidence.hub.namespace
        fix = f"Read `kubectl logs --selector component=hub --tail 500 --namespace {namespace}`."
        yield Finding("error", "service/gpuspawner-keeper", problem, fix)


def no_default_storage_class(evidence: Evidence) -> Outcomes:
    hub = evidence.hub
    if dig(hub.values, "singleuser", "storage", "type") in ("none", "static"):
        return
    classes = {name_of(m): read_storage_class(m) for m in evidence.objects.every("StorageClass")}
    named = hub.setting("storage_class") or dig(
        hub.values, "singleuser", "storage", "dynamic", "storageClass"
    )
    if named and named not in classes:
        message = "The hub makes homes of this StorageClass, which does not exist, so they stay Pending."
        fix = (
            f"Name {listing(classes, 'or')} in its place."
            if classes
            else fixes.provide_storage(evidence.platform)
        )
        yield Finding("error", f"storageclass/{named}", message, fix)
    elif not named and not any(storage.is_default for storage in classes.values()):
        fix = fixes.provide_storage(evidence.platform)
        if classes:
            fix += f" Or, for {listing(classes, 'or')}: `{_MARK_DEFAULT.format('NAME')}`."
        message = "There is no default StorageClass, so a home that names none stays Pending."
        yield Finding("error", "cluster", message, fix)


def _default_ledger(hub: Hub) -> str:
    """The hub's own database if that is a server, and otherwise a file beside it."""
    chosen = not str(dig(hub.values, "hub", "db", "type")).startswith("sqlite")
    url = dig(hub.values, "hub", "config", "JupyterHub", "db_url")
    url = str(url or (chosen and dig(hub.values, "hub", "db", "url")) or "sqlite://")
    if not url.startswith("sqlite"):
        return url
    folder = posixpath.dirname(url.partition(":///")[2].partition("?")[0])
    return f"sqlite:///{posixpath.join(folder, _LEDGER_FILE)}"


def ledger_not_kept(evidence: Evidence) -> Outcomes:
    hub = evidence.hub
    deployment = known(hub.deployment)
    for setting in ("ledger_url",) if hub.setting("ledger_url") else ("ledger_url", "db_url"):
        if set_in_python(hub.values, setting):
            raise NotChecked(f"The hub sets {setting} in Python, which cannot be read from outside.")
    scheme, _, rest = str(hub.setting("ledger_url") or _default_ledger(hub)).partition("://")
    if not scheme.startswith("sqlite"):
        return
    file = rest.partition("?")[0].removeprefix("/")
    folder = (pod_spec(deployment).get("containers") or [{}])[0].get("workingDir") or _HUB_FOLDER
    path = posixpath.normpath(posixpath.join(folder, file))
    in_memory = file in ("", ":memory:")
    volume = None if in_memory else volume_at(deployment, path)
    unsure = isinstance(hub.values, NotChecked)
    if volume is None or volume.keys() & _FLEETING or volume.keys() == {"name"}:
        where = "is in memory" if in_memory else f"{path} is on no persistent volume"
        yield Finding(
            "warning" if unsure else "error",
            subject_of(deployment),
            f"{'Unless ledger_url or hub.db.url is set, the' if unsure else 'The'} ledger {where}, "
            "so a restart forgets past use and resets every budget.",
            "Set `hub.db.type` to sqlite-pvc, postgres or mysql, and leave `ledger_url` unset.",
        )
    elif unsure:
        yield NotChecked(f"The ledger's default place is on a volume, but it may be elsewhere. {hub.values}")
