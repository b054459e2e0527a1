"""`gpuspawner inventory`."""

import json
from collections.abc import Callable
from typing import Any, BinaryIO

import click

from gpuspawner_client.tables import print_table, printable

from ..model.cluster.inventory import Inventory
from ..model.documents import DAMAGE, read_dump
from ..model.scheduling import Json
from ..model.wording import listing
from ..scheduler.admission.availability import gpu_totals, why_not_free
from .dump_file import content_of

_READ = {"Node", "Pod", "NodePool", "NodeClaim", "ResourceSlice", "ResourceClaim", "DeviceClass"}
_SOURCES = {None: "device plugin", "dra": "DRA", "hami": "HAMi"}


def _live() -> Inventory:
    from kubernetes.client import ApiException, CustomObjectsApi

    from .kube import cluster, listed

    def add(method: Callable[..., Any], *args: str) -> bool:
        """Add a listing to the inventory. False if it is forbidden, but not if the kind is unknown."""
        try:
            for manifest in listed(method, *args):
                inventory.add(manifest)
        except ApiException as error:
            if error.status not in (403, 404):
                raise
            return bool(error.status == 404)
        return True

    with cluster() as (core, _):
        inventory = Inventory.of(listed(core.list_node))
        dra = CustomObjectsApi(core.api_client).list_cluster_custom_object, "resource.k8s.io", "v1"
        if not add(*dra, "resourceslices") and not inventory.offers:
            click.echo("You may not list ResourceSlices, so GPUs that come from DRA are not shown.", err=True)
        unread = None if add(core.list_pod_for_all_namespaces) else "pods"
        if not unread and _has_dra(inventory) and not add(*dra, "resourceclaims"):
            unread = "ResourceClaims"
    if unread:
        click.echo(f"You may not list the {unread} of all namespaces, so what is free is unknown.", err=True)
    inventory.knows_all_pods = not unread
    return inventory


def _has_dra(inventory: Inventory) -> bool:
    return any(gpu.is_claimed for gpu in inventory.offers)


def _saved(file: BinaryIO, data: bytes) -> Inventory:
    manifests, is_single = read_dump(data)
    kinds = [manifest["kind"] for manifest in manifests]
    if "Node" not in kinds:
        wanted = "nodes,pods" + ",resourceslices,resourceclaims" * ("ResourceSlice" in kinds)
        raise click.ClickException(f"{file.name} has no nodes; save `kubectl get {wanted} -A -o json`.")
    inventory = Inventory(knows_all_pods=not is_single)
    for manifest in manifests:
        try:
            inventory.add(manifest)
        except DAMAGE as error:
            name = f"{manifest['kind']} {manifest['metadata'].get('name', 'with no name')}"
            what = printable(f"{name[:300]} is damaged ({str(error)[:200]})")
            raise click.ClickException(f"{file.name}: {what}; save it again.") from None
    if others := sorted({printable(kind) for kind in kinds} - _READ):
        click.echo(f"Objects of kind {listing(map(repr, others))} are ignored.", err=True)
    if "Pod" not in kinds and not is_single:
        click.echo(f"{file.name} has no pods, so no GPU is counted as in use.", err=True)
    elif _has_dra(inventory) and "ResourceClaim" not in kinds:
        click.echo(f"{file.name} has no ResourceClaims, so GPUs from DRA may be in use unseen.", err=True)
    return inventory


def _report(inventory: Inventory) -> Json:
    types = [
        {
            "resource": gpu.plain_resource,
            "model": gpu.model,
            "memory_mib": gpu.memory_mib,
            "sharing": gpu.sharing,
            "total": total,
            "free": free if inventory.knows_all_pods or not free else None,
            "replicas": gpu.replicas,
            "mig_profile": gpu.mig_profile,
            "profile": gpu.slug,
            "source": _SOURCES[gpu.source],
            "max_shares": gpu.max_shares,
        }
        for gpu, total, free in gpu_totals(inventory)
    ]
    problems = [
        {"node": name, "message": message}
        for name, node in sorted(inventory.nodes.items())
        for message in (*node.problems, *why_not_free(node))
    ]
    return {"types": types, "problems": problems}


@click.command("inventory")
@click.option(
    "--from",
    "file",
    type=click.File("rb"),
    help="Read saved `kubectl get nodes,pods -A -o json` (or yaml) output, or one Node. For DRA, add "
    "resourceslices,resourceclaims. Up to 1 GiB.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with null for what is unknown.")
def command(file: BinaryIO | None, as_json: bool) -> None:
    """List a cluster's GPU types, how many are free, and nodes with problems. Uses KUBECONFIG."""
    if file:
        with content_of(file) as data:
            report = _report(_saved(file, data))
    else:
        report = _report(_live())
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    if report["types"]:
        for row in report["types"]:
            if row["max_shares"]:
                row["sharing"] = f"up to {row['max_shares']} ways by HAMi"
            elif row["source"] == _SOURCES["dra"]:
                row["resource"] = "a claim (DRA)"
        columns = ("profile", "model", "memory_mib", "sharing", "resource", "free", "total")
        headings = ("PROFILE", "MODEL", "MEMORY (MiB)", "SHARING", "RESOURCE", "FREE", "TOTAL")
        print_table(headings, ([row[column] for column in columns] for row in report["types"]))
    else:
        click.echo("No node offers a GPU.")
    for problem in report["problems"]:
        click.echo(printable(f"{problem['node']}: {problem['message']}"))
