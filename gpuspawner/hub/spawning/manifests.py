"""Make a launch's pod match its grant."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from kubernetes_asyncio.client import V1ResourceRequirements

from ...rules.admission.attachments import sole_home
from ...rules.admission.profiles import asked_gpus, title, with_gpus_of
from ...rules.admission.request import Request
from ...rules.inventory.objects import Claim
from ...rules.inventory.scheduling import Json, claim_names
from ...rules.inventory.stamps import LEASE, TICKET
from ...rules.pods import placement, topology
from ...rules.pods.ownership import check_mountable
from ...rules.wording import Refusal
from .drafts import as_json
from .launch import Launch


def apply_profile(launch: Launch) -> None:
    for overrides in launch.pick.overrides:
        launch.spawner._apply_overrides(deepcopy(overrides))
    if launch.grant.image:
        launch.spawner.image = launch.grant.image.name


async def before_hook(launch: Launch, pod: Any) -> None:
    """So that `modify_pod_hook` finds the home made, and sees the GPUs."""
    spawner, container = launch.spawner, pod.spec.containers[0]
    if home := launch.home:
        if home.note:
            spawner.log.warning("To %s: %s", spawner._log_name, home.note)
        launch.home = replace(home, claim=await spawner.homes.prepare(home))
    if not launch.is_inherited:
        resources = placement.sized(as_json(spawner, container.resources or {}), launch.grant)
        container.resources = V1ResourceRequirements(**resources)


async def final_manifest(launch: Launch, pod: Any) -> Json:
    """After every hook: check the pod against its grant, admit it as it now is, and place it."""
    spawner, runtime = launch.spawner, launch.runtime
    manifest = as_json(spawner, pod)
    spec, snapshot = manifest["spec"], runtime.view.snapshot
    launch.menu.add_volumes(spec, launch.pick, launch.home)
    claims = await _checked_claims(launch, spec)
    key = (spawner.namespace, manifest["metadata"]["name"])
    home = next((claim for claim in claims if launch.home and claim.name == launch.home.name), None)
    reach = tuple(topology.reach_of(claims, home.name if home else None, snapshot))
    request = replace(_request_in(launch, deepcopy(spec)), pod=key, reach=reach, home=sole_home(home, key[0]))
    launch.confirm(request)

    if launch.grant.count and not snapshot.knows_all_pods and key[0] != runtime.hub.namespace:
        raise Refusal(
            "pod",
            f"The hub cannot count GPUs in the namespace {key[0]}; "
            "ask your administrator to let it list and watch the pods of all namespaces.",
        )
    for sentence in placement.exposures(spec):
        runtime.warn_once(sentence)
    placement.place(spec, launch.request, launch.grant, snapshot, runtime.policy)
    if launch.grant.node:
        placement.avoid(spec, [node for node in runtime.allocator.held_nodes if node != launch.grant.node])
    elif not launch.grant.count:
        _place_cpu_pod(launch, spec)
    notes = manifest["metadata"].setdefault("annotations", {})
    notes.pop(LEASE, None)
    notes |= placement.PROTECTION | notes
    notes.update({**launch.request.person.owner.annotations(), TICKET: launch.ticket.id})
    if launch.reservation:
        notes[LEASE] = launch.reservation.lease.annotation()
    return manifest


async def _checked_claims(launch: Launch, spec: Json) -> list[Claim]:
    home = launch.home.claim if launch.home else None
    names = set(claim_names(spec))
    homes = launch.spawner.homes
    claims = await homes.claims.read(names - {home and home.name})
    for claim in claims.values():
        check_mountable(
            claim, launch.request.person.owner, homes.is_personal and homes.is_named_after_user(claim)
        )
    for mount in launch.runtime.policy.mounts:
        if mount.claim in names and mount.claim not in claims:
            sentence = f"The shared folder {mount.claim} does not exist; ask your administrator to create it."
            raise Refusal("home", sentence)
    return [*claims.values(), *([home] if home and home.name in names else [])]


def _request_in(launch: Launch, spec: Json) -> Request:
    """The request that the final manifest amounts to."""
    request, grant = replace(launch.request, spec=spec, sized=True), launch.grant
    if launch.is_inherited:
        # Its hooks have always been free to add GPUs, which the limits now judge.
        profile, count = with_gpus_of(request.profile, spec)
        return replace(request, profile=profile, count=count)
    resource, count = asked_gpus(spec)
    if count and (grant.type is None or resource != grant.type.resource or count > grant.count):
        raise Refusal(
            "pod",
            f"The hub's settings changed this server to ask for {count} {resource}, which "
            f"{title(request.profile)} did not grant; ask your administrator to check modify_pod_hook.",
        )
    return replace(request, count=count, only=grant.type, images=(grant.image,) if grant.image else ())


def _place_cpu_pod(launch: Launch, spec: Json) -> None:
    now = launch.runtime.allocator.granted()
    topology.let_cpu_pod_reach(spec, launch.request.reach, now)
    for_jobs = launch.runtime.jobs_are_on and launch.request.home and not launch.request.home.one_pod
    if not (for_jobs and topology.prefer_gpu_nodes(spec, launch.menu.gpu_requests(), now)):
        placement.prefer_cpu_nodes(spec, now.snapshot)
    claim = launch.home.claim if launch.home else None
    if not claim or not topology.binds_to_first_pod(claim, now.snapshot):
        return
    # A second attempt means that others took the room first.
    launch.steered = not launch.steered and topology.keep_near_gpus(
        spec, claim, launch.menu.gpu_requests(), now
    )
    if launch.steered is False:
        launch.spawner.log.warning(
            "No node near a GPU has room for %s, so their new home %s may be bound where no GPU is",
            launch.spawner._log_name,
            claim.name,
        )
