"""Count the ResourceClaims that a site's settings or hooks give a pod, and ask for the GPUs of its grant."""

from functools import partial

from ...controller.claim_templates import marked
from ...kube.api import ApiError, path_of
from ...kube.retries import retry
from ...model.annotations import Lease
from ...model.cluster.failures import rejection
from ...model.devices.gpu_types import IMPLICIT
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json, pod_requests
from ...model.sources import claim_templates
from ...model.sources.asking import ask_source
from ..delivery.manifests import hub_label
from .builder import PodBuilder

_USUAL_NODE = 8  # GPUs, where no node's can be seen


async def claimed_gpus(builder: PodBuilder, spec: Json) -> int:
    """The most GPUs that the pod's own claims may get, once the plain ones have become ordinary requests."""
    inventory, total = builder.admission.inventory, 0
    for name, units in pod_requests(spec).items():
        if name.startswith(IMPLICIT):
            total += units * await _may_be_gpus(builder, name.removeprefix(IMPLICIT))
    for entry in list(spec.get("resourceClaims") or ()):
        if template := entry.get("resourceClaimTemplateName"):
            claim = (await _read(builder, "resourceclaimtemplates", template))["spec"]["spec"]
            has_dra = any(gpu.is_claimed for gpu in inventory.offers)
            if has_dra and claim_templates.replace_if_plain(spec, entry["name"], claim):
                continue
        else:
            claim = (await _read(builder, "resourceclaims", entry.get("resourceClaimName") or "-"))["spec"]
        names = {way["deviceClassName"] for ways in claim_templates.alternatives(claim) for way in ways}
        classes = {name: await _may_be_gpus(builder, name) for name in names}
        sizes = (sum(o.units for o in node.offers if o.type.is_claimed) for node in inventory.nodes.values())
        total += claim_templates.most_gpus(claim, classes, max(sizes, default=0) or _USUAL_NODE)
    return total


async def _may_be_gpus(builder: PodBuilder, device_class: str) -> bool:
    return claim_templates.may_be_gpus(await _read(builder, "deviceclasses", device_class))


async def _read(builder: PodBuilder, plural: str, name: str) -> Json:
    api, namespace = builder.spawner.cluster, None if plural == "deviceclasses" else builder.spawner.namespace
    try:
        return await api.call("GET", path_of(plural, namespace, name))
    except ApiError as error:
        if api.is_outage(error):
            raise
        if error.status == 404:
            raise Refused(Reason("claim_missing", what=f"{plural}/{name}")) from None
        raise Refused(Reason("claim_unreadable", what=f"{plural}/{name}")) from None


async def ask_for_gpus(builder: PodBuilder, manifest: Json, lease: Lease) -> None:
    beside = builder.admission.inventory.offers if builder.assignment.node else ()
    if template := ask_source(manifest, lease.type, lease.id, beside):
        builder.admission.on_template((builder.spawner.namespace, template["metadata"]["name"]), lease.id)
        await _create(builder, marked(template, hub_label(builder.admission.hub.name), lease.id))


async def _create(builder: PodBuilder, template: Json) -> None:
    spawner, api = builder.spawner, builder.spawner.cluster
    post = partial(api.call, "POST", path_of("resourceclaimtemplates", spawner.namespace), body=template)
    try:
        await retry(api, post, f"ask for the GPUs of {spawner.full_name}", spawner.log)
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise Refused(rejection("request for GPUs", error.message)) from None
