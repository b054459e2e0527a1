"""`gpuspawner doctor`."""

import json
import re
from datetime import UTC, datetime
from importlib.metadata import version
from typing import BinaryIO

import click

from gpuspawner_client.tables import printable

from ..diagnostics import hubs
from ..diagnostics.evidence import Evidence, Hub, Objects, Right, User
from ..diagnostics.findings import NotChecked
from ..diagnostics.installation import needed_rights
from ..diagnostics.report import Result, examine, summary
from ..model.cluster.inventory import Inventory
from ..model.documents import read_objects
from ..model.policy.schema import Policy
from ..model.policy.text import MAX_POLICY_BYTES, PolicyError, read_policy
from ..model.scheduling import Json
from ..model.wording import listing, quoted
from .dump_file import content_of

Reading = Policy | PolicyError | None


def _evidence(
    objects: Objects,
    hub: Hub,
    policy: Reading,
    users: list[User] | NotChecked,
    denied: list[Right] | NotChecked,
) -> Evidence:
    inventory = Inventory.of(manifest for manifests in objects.by_kind.values() for manifest in manifests)
    inventory.knows_nodes, inventory.knows_all_pods = not objects.gaps("Node"), not objects.gaps("Pod")
    reading = policy or hubs.find_policy(objects, hub)
    return Evidence(objects, inventory, hub, reading, datetime.now(UTC), users, denied)


def _saved(
    file: BinaryIO, namespace: str | None, account: str | None, policy: Reading
) -> tuple[Evidence, list[Result]]:
    # Today's users would be compared with the pods of another time, or of another cluster.
    users = NotChecked("A dump does not say which users and servers the hub has.")
    denied = NotChecked("Rights are reviewed only on a live cluster.")
    with content_of(file) as data:
        objects = Objects.of(read_objects(data))
        if not (objects.seen("Node") or objects.seen("ResourceSlice")):
            raise click.ClickException(f"{file.name} has no nodes; save `kubectl get nodes,pods -A -o json`.")
        namespace = namespace or hubs.find_namespace(objects, None)
        hub = hubs.find_hub(objects, namespace, account, version("jupyterhub"))
        evidence = _evidence(objects, hub, policy, users, denied)
        return evidence, examine(evidence)


def _live(
    namespace: str | None, account: str | None, policy: Reading, smoke: int | None, new_nodes: bool
) -> tuple[Evidence, list[Result]]:
    from .doctor_hub import hub_keeper, hub_users
    from .doctor_reading import Reader
    from .doctor_smoke import run_smoke
    from .kube import cluster

    with cluster() as (core, current):
        reader = Reader(core)
        hub = reader.read_hub(reader.read_cluster(namespace, current), account, version("jupyterhub"))
        users, denied = hub_users(), reader.denied(hub, needed_rights(reader.objects))
        evidence = _evidence(reader.objects, hub, policy, users, denied)
        evidence.keeper = hub_keeper()
        results = examine(evidence)
        if smoke:
            results.append(Result.of("smoke", run_smoke(core, evidence, smoke, new_nodes)))
    return evidence, results


def _show(report: Json, platform: str) -> None:
    click.echo(printable(f"Platform: {platform}. Hub's namespace: {report['namespace']}."))
    for finding in report["findings"]:
        color = "red" if finding["severity"] == "error" else "yellow"
        click.secho(f"\n{finding['severity'].upper()} ", fg=color, bold=True, nl=False)
        click.echo(printable(f"{finding['subject']} [{finding['check']}]"))
        click.echo(printable(f"  {finding['message']}"))
        click.echo(printable(f"  Fix: {finding['fix']}"))
    by_reason: dict[str, list[str]] = {}
    for gap in report["not_checked"]:
        by_reason.setdefault(gap["reason"], []).append(gap["check"])
    if by_reason:
        click.echo("\nNot checked, or only in part:")
    for reason, checks in by_reason.items():
        click.echo(printable(f"  {listing(checks, most=30)}: {reason}"))
    click.echo()
    for note in report["notes"]:
        click.echo(printable(note))
    errors = sum(finding["severity"] == "error" for finding in report["findings"])
    unchecked = len({gap["check"] for gap in report["not_checked"]})
    click.echo(
        f"Errors: {errors}. Warnings: {len(report['findings']) - errors}. "
        f"Checks passed: {len(report['passed'])}. Not checked: {unchecked}."
    )


def _object_name(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", value):
        raise click.BadParameter(f"{quoted(value)} is not a Kubernetes name; use a-z, 0-9 and hyphens.")
    return value


@click.command("doctor")
@click.option(
    "--from", "file", type=click.File("rb"), help="Read saved `kubectl get -A -o json` (or yaml) output."
)
@click.option("--namespace", "-n", callback=_object_name, help="The hub's namespace, if it is not found.")
@click.option("--service-account", "account", callback=_object_name, help="The account that the hub runs as.")
@click.option("--policy", "policy_file", type=click.File("rb"), help="A policy file, in place of the hub's.")
@click.option(
    "--smoke", is_flag=True, help="Also run gpu-check in a pod on each GPU type, and remove the pods."
)
@click.option(
    "--new-nodes", is_flag=True, help="Let --smoke start a node for each type that only a pool has."
)
@click.option(
    "--smoke-timeout",
    type=click.IntRange(1, 86_400),
    default=900,
    show_default=True,
    metavar="SECONDS",
    help="How long those pods may take, with any new node and the download of their image.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    file: BinaryIO | None,
    namespace: str | None,
    account: str | None,
    policy_file: BinaryIO | None,
    smoke: bool,
    new_nodes: bool,
    smoke_timeout: int,
    as_json: bool,
) -> None:
    """Name what is wrong with a cluster, and how to fix it. Uses KUBECONFIG.

    Exits with 1 if anything is broken, or if nothing could be checked. Without --smoke it changes nothing.
    """
    if file and smoke:
        raise click.UsageError("--smoke needs a live cluster; leave out --from.")
    if new_nodes and not smoke:
        raise click.UsageError("--new-nodes is for the smoke test; add --smoke.")
    policy: Reading = None
    if policy_file:
        try:
            policy = read_policy(policy_file.read(MAX_POLICY_BYTES + 1), policy_file.name).policy
        except PolicyError as error:
            policy = error
    if file:
        evidence, results = _saved(file, namespace, account, policy)
    else:
        evidence, results = _live(namespace, account, policy, smoke_timeout if smoke else None, new_nodes)
    report = summary(evidence, results)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _show(report, evidence.platform.title)
    raise SystemExit(0 if report["ok"] else 1)
