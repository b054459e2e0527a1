"""Pods and homes that have outlived their server or their owner."""

from ..model.annotations import Owner
from ..model.cluster.objects import read_claim
from ..model.homes.marks import Adoption, Kept
from .evidence import Evidence, User, dig, labels_of, namespace_of, subject_of
from .findings import Finding, NotChecked, Outcomes
from .hubs import hub_deployments


def _user_of(owner: Owner, users: list[User]) -> User | None:
    """The user with this account. The hub's API gives no ids, so it goes by the creation time."""
    named = next((user for user in users if user.name == owner.user), None)
    if owner.account is None:
        return named
    born = owner.account.created
    if named and (named.created is None or abs((named.created - born).total_seconds()) < 1):
        return named
    return next((user for user in users if user.created == born), None)


def _has_no_hub(owner: Owner, evidence: Evidence) -> bool:
    hub = evidence.hub
    neighbours = [d for d in hub_deployments(evidence.objects) if namespace_of(d) == hub.namespace]
    # Another hub in the namespace could go by any name.
    return hub.name is not None and len(neighbours) == 1 and owner.hub not in (hub.name, hub.labelled)


def _users_for(owner: Owner, hubs: set[str], evidence: Evidence) -> list[User] | NotChecked:
    """The hub's users, unless another hub in the namespace made the object."""
    hub = evidence.hub
    if owner.hub in (hub.name, hub.labelled) or len(hubs) == 1:
        return evidence.users
    return NotChecked(f"The namespace has several hubs, so the users of {owner.hub} are unknown.")


def orphans(evidence: Evidence) -> Outcomes:
    yield from evidence.objects.gaps("Pod")
    holders = {
        key: pod.notebook.owner
        for key, pod in evidence.inventory.notebooks.items()
        if pod.notebook
        and pod.gpus
        and not pod.notebook.terminating
        and not pod.notebook.job
        and evidence.hub.namespace in (key[0], pod.notebook.lease and pod.notebook.lease.hub_namespace)
    }
    hubs = {owner.hub for owner in holders.values()} | set(filter(None, [evidence.hub.name]))
    for (namespace, name), owner in holders.items():
        users = _users_for(owner, hubs, evidence)
        if _has_no_hub(owner, evidence):
            cause = f"no hub called {owner.hub} is installed there"
        elif dig(evidence.hub.deployment, "spec", "replicas") == 0:
            yield NotChecked("The hub is scaled to zero, so its servers are unknown.")
            continue
        elif isinstance(users, NotChecked):
            yield users
            continue
        elif (user := _user_of(owner, users)) and owner.server in user.servers:
            continue
        else:
            cause = "the hub has no server for it"
        yield Finding(
            "warning" if _has_no_hub(owner, evidence) else "error",
            f"pod/{namespace}/{name}",
            f"It is an orphan: it holds GPUs for {owner.user}, but {cause}.",
            f"To free them, run `kubectl delete pod {name} --namespace {namespace}`.",
        )


def ownerless_claims(evidence: Evidence) -> Outcomes:
    namespace = evidence.hub.namespace
    shared = {mount.claim for mount in evidence.policy_or_default.mounts}
    manifests = [m for m in evidence.objects.every("PersistentVolumeClaim") if namespace_of(m) == namespace]
    claims = [read_claim(manifest) for manifest in manifests]
    hubs = {claim.owner.hub for claim in claims if claim.owner} | set(filter(None, [evidence.hub.name]))
    for manifest, claim in zip(manifests, claims, strict=True):
        if claim.deleting or claim.name in shared or Adoption.of(claim) or claim.gift:
            continue
        if (kept := Kept.of(claim)) and kept.until:  # it goes by itself
            continue
        if claim.owner is None:
            is_labelled = labels_of(manifest).get("component") == "singleuser-storage"
            if not (is_labelled or claim.name.startswith("claim-")):
                continue
            message = "It looks like a home, but names no owner."
        elif _has_no_hub(claim.owner, evidence):
            message = (
                f"It is the home of {claim.owner.user} on the hub {claim.owner.hub}, which is not there."
            )
        elif isinstance(users := _users_for(claim.owner, hubs, evidence), NotChecked):
            yield users
            continue
        elif _user_of(claim.owner, users):
            continue
        else:
            message = f"It was made for an account of {claim.owner.user} that no longer exists."
        adopt = f"gpuspawner volumes adopt {claim.name} --namespace {namespace} --user USER"
        yield Finding(
            "warning",
            subject_of(manifest),
            message,
            f"Give it to someone with `{adopt} --hub {evidence.hub.name or 'HUB'}`, "
            "or save its data and delete it.",
        )
