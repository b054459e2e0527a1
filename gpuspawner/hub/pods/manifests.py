"""Make a workload's pod match its assignment."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from jupyterhub.utils import exponential_backoff
from kubernetes_asyncio.client import V1ResourceRequirements

from ...controller.notices import warn_once
from ...model.annotations import LEASE, TICKET
from ...model.cluster.objects import Claim
from ...model.devices.gpu_types import CLAIMED, is_unknown_gpu
from ...model.homes.mounts import FRESH, move_runtime_folder, storage_variables
from ...model.homes.ownership import Home, check_mountable
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json, claim_names, pod_requests
from ...scheduler.admission.asked_size import as_size
from ...scheduler.admission.images import is_default_image
from ...scheduler.admission.profiles import asked_gpus, drop_unlisted_resources, with_gpus_of
from ...scheduler.attachments import sole_home
from ...scheduler.pods import placement, topology
from ...scheduler.request import Request
from ..delivery.manifests import add_variable
from .builder import PodBuilder
from .given import add_gifts, confirmed_gifts
from .resource_claims import ask_for_gpus, claimed_gpus
from .site_code import SavedSettings


def begin_attempt(builder: PodBuilder) -> None:
    """Write the profile and the home into the spawner's settings, from which KubeSpawner builds the pod."""
    spawner = builder.spawner
    builder.settings, builder.is_building = builder.settings or SavedSettings(spawner), True
    if not builder.is_inherited:
        apply_overrides(builder)
        if builder.assignment.image:
            spawner.image = builder.assignment.image.name
    if builder.home:
        spawner.use_claim(builder.home.name)


def apply_overrides(builder: PodBuilder) -> None:
    for overrides in builder.selection.overrides:
        builder.spawner.override(deepcopy(overrides))


def variables(builder: PodBuilder) -> dict[str, str]:
    """The environment that follows from the assignment."""
    job, size = builder.spawner.job, builder.profile_assignment.size
    return placement.size_variables(as_size(job.size) if job and builder.is_inherited else size)


async def before_hook(builder: PodBuilder, pod: Any) -> None:
    """So that `modify_pod_hook` finds the home made, and sees the GPUs."""
    if not builder.is_building:
        return
    spawner, container = builder.spawner, pod.spec.containers[0]
    builder.is_building = False
    if builder.home and (spawner.storage_pvc_ensure or not builder.selection.default_home):
        await _make_configured_home(builder, builder.home)
    if not builder.is_inherited:
        resources = spawner.as_json(container.resources or {})
        resources = placement.sized(resources, builder.profile_assignment, spawner.foreseen_gpus)
        container.resources = V1ResourceRequirements(**resources)
    elif spawner.job and spawner.job.size:
        resources = placement.with_size(spawner.as_json(container.resources or {}), as_size(spawner.job.size))
        container.resources = V1ResourceRequirements(**resources)


async def _make_configured_home(builder: PodBuilder, home: Home) -> None:
    """A subclass may have chosen another claim, or none, since the home was found."""
    spawner = builder.spawner
    claim = spawner.get_pvc_manifest() if spawner.storage_pvc_ensure else None
    if claim and claim.metadata.name in (home.name, builder.homes.template_name):
        await _make_home(builder, home)
        return
    builder.home, builder.homes.named_by_hook = None, True
    if claim:
        await exponential_backoff(
            partial(spawner.create_claim, claim),
            f"Could not create PVC {claim.metadata.name}",
            timeout=spawner.k8s_api_request_retry_timeout,
        )


async def _make_home(builder: PodBuilder, home: Home) -> None:
    if home.note:
        builder.spawner.log.warning("To %s: %s", builder.spawner.full_name, home.note)
    builder.home = replace(home, claim=await builder.homes.prepare(home))


async def final_manifest(builder: PodBuilder, pod: Any) -> Json:
    """After every hook: check the pod against its assignment, admit it as it now is, and place it."""
    spawner, admission = builder.spawner, builder.admission
    manifest = spawner.as_json(pod)
    spec, inventory = manifest["spec"], admission.inventory
    if builder.home and builder.selection.default_home and not spawner.storage_pvc_ensure:
        if builder.homes.is_covered(spec):
            builder.home = None
        else:
            await _make_home(builder, builder.home)
    await builder.homes.point_at_folders(spec, builder.home)
    builder.catalogue.add_volumes(spec, builder.selection, builder.home)
    await _deliver(builder, manifest)
    claims, gifts = await _checked_claims(builder, spec), await confirmed_gifts(builder)
    claimed = await claimed_gpus(builder, spec)
    key = (spawner.namespace, manifest["metadata"]["name"])
    home = next((claim for claim in claims if builder.home and claim.name == builder.home.name), None)
    affinities = tuple(topology.volume_affinities(claims, home.name if home else None, inventory))
    request = replace(
        _request_in(builder, deepcopy(spec), claimed),
        pod=key,
        affinities=affinities,
        home=sole_home(home, key[0]),
    )
    builder.driver.confirm(request)

    if builder.assignment.count and not inventory.knows_all_pods and key[0] != admission.hub.namespace:
        raise Refused(Reason("gpus_uncountable", namespace=key[0]))
    for sentence in placement.exposures(spec):
        warn_once(spawner.log, sentence)
    placement.place(spec, builder.request, builder.assignment, inventory, admission.policy)
    if builder.assignment.node:
        placement.avoid(
            spec, [node for node in admission.allocator.held_nodes if node not in builder.assignment.nodes]
        )
    elif builder.assignment.count and not builder.assignment.pool:
        placement.avoid(spec, admission.allocator.nodes_in_maintenance)
    elif not (builder.assignment.count or any(map(is_unknown_gpu, pod_requests(spec)))):
        _place_cpu_pod(builder, spec)
    builder.gift_notes = add_gifts(builder, spec, gifts)
    move_runtime_folder(spec)
    if not spawner.job:
        _add_saving_variables(builder, spec)
    elif builder.gift_notes:  # for its runner to log. A kubelet would expand a single $
        add_variable(
            spec["containers"][0], "GPUSPAWNER_NOTE", " ".join(builder.gift_notes).replace("$", "$$")
        )
    notes = manifest["metadata"].setdefault("annotations", {})
    notes.pop(LEASE, None)
    notes |= placement.PROTECTION | notes
    notes.update({**builder.request.person.owner.annotations(), TICKET: builder.driver.workload.id})
    if assumption := builder.driver.workload.assumption:
        notes[LEASE] = assumption.lease.annotation()
        await ask_for_gpus(builder, manifest, assumption.lease)
    return manifest


def _add_saving_variables(builder: PodBuilder, spec: Json) -> None:
    found = storage_variables(spec, builder.home.name if builder.home else None)
    found |= {FRESH: "1"} if builder.spawner.pause_marks.fresh else {}
    for name, value in found.items():
        add_variable(spec["containers"][0], name, value)


async def _deliver(builder: PodBuilder, manifest: Json) -> None:
    """Add the client, and what keeps the user's packages in their home."""
    spawner, container = builder.spawner, manifest["spec"]["containers"][0]
    if (keep_packages := spawner.keep_packages) is None:
        keep_packages = not builder.is_inherited and is_default_image(container["image"])
    if keep_packages:  # conda would put environments beside itself, and refuses to have both variables
        add_variable(container, "CONDA_ENVS_DIRS", "~/.conda/envs", unless=["CONDA_ENVS_PATH"])
    if spawner.deliver_client:
        await builder.client.deliver(manifest, spawner.namespace, keep_packages)


async def _checked_claims(builder: PodBuilder, spec: Json) -> list[Claim]:
    home = builder.home.claim if builder.home else None
    names = set(claim_names(spec))
    homes = builder.homes
    claims = await homes.claims.read(names - {home and home.name})
    for claim in claims.values():
        check_mountable(claim, builder.request.person.owner, builder.spawner.namespace, homes.must_own(claim))
    for mount in builder.admission.policy.mounts:
        if mount.claim in names and mount.claim not in claims:
            raise Refused(Reason("shared_folder_missing", claim=mount.claim))
    return [*claims.values(), *([home] if home and home.name in names else [])]


def _request_in(builder: PodBuilder, spec: Json, claimed: int) -> Request:
    """The request that the final manifest amounts to. The limits judge its GPUs, whoever added them."""
    if claimed:  # no node offers this, so the limits are checked and the rest is left to Kubernetes
        spec["containers"][0].setdefault("resources", {}).setdefault("limits", {})[CLAIMED] = claimed
    drop_unlisted_resources(spec, builder.admission.inventory)
    request, granted = replace(builder.request, spec=spec, sized=True), builder.profile_assignment.type
    resource, count = asked_gpus(spec)
    if count < builder.selection.least:
        raise Refused(Reason("hooks_removed_gpus", left=count, asked=builder.selection.least))
    if builder.is_inherited or resource != (granted and granted.plain_resource):
        profile, _ = with_gpus_of(request.profile, spec)
        builder.is_changed_by_site = (profile.gpu, count) != (
            builder.selection.profile.gpu,
            builder.selection.count,
        )
        slug = None if builder.is_changed_by_site else request.type_slug
        return replace(request, profile=profile, count=count, only=None, type_slug=slug)
    builder.is_changed_by_site, image = count != builder.selection.count, builder.assignment.image
    return replace(request, count=count, only=builder.assignment.type, images=(image,) if image else ())


def _place_cpu_pod(builder: PodBuilder, spec: Json) -> None:
    now = builder.admission.allocator.granted()
    topology.tolerate_for_volumes(spec, builder.request.affinities, now)
    for_jobs = builder.admission.jobs_are_on and builder.request.home and not builder.request.home.one_pod
    if not (for_jobs and topology.prefer_gpu_nodes(spec, builder.catalogue.gpu_requests(), now)):
        placement.prefer_cpu_nodes(spec, now.inventory)
    claim = builder.home.claim if builder.home else None
    if not claim or not topology.binds_to_first_pod(claim, now.inventory):
        return
    # A second attempt means that others took the room first.
    builder.steered = not builder.steered and topology.keep_near_gpus(
        spec, claim, builder.catalogue.gpu_requests(), now
    )
    if builder.steered is False:
        builder.spawner.log.warning(
            "No node near a GPU has room for %s, so their new home %s may be bound where no GPU is",
            builder.spawner.full_name,
            claim.name,
        )
