"""`gpuspawner volumes`."""

import json
from datetime import UTC, datetime
from typing import Any

import click

from ..rules.inventory.objects import Claim, read_claim
from ..rules.inventory.scheduling import claim_names
from ..rules.inventory.stamps import ADOPTION
from ..rules.pods.ownership import Adoption
from ..rules.wording import closest, listing, quoted
from .kube import cluster, listed
from .tables import print_table, printable

_namespace = click.option("--namespace", "-n", help="The hub's namespace. By default, the current one.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _claims(core: Any, namespace: str) -> dict[str, Claim]:
    return {
        c.name: c for c in map(read_claim, listed(core.list_namespaced_persistent_volume_claim, namespace))
    }


def _state(claim: Claim) -> str:
    if adoption := Adoption.of(claim):
        return f"adopted for {adoption.user}"
    return "stamped" if claim.is_stamped else "unstamped" if claim.owner else "no owner"


@click.group("volumes", invoke_without_command=True)
@_namespace
@_json
@click.pass_context
def command(context: click.Context, namespace: str | None, as_json: bool) -> None:
    """List homes, and give them back to their owners. Uses KUBECONFIG."""
    context.obj = namespace
    if context.invoked_subcommand is None:
        context.invoke(list_claims, namespace=namespace, as_json=as_json)


@command.command("list")
@_namespace
@_json
@click.pass_obj
def list_claims(outer_namespace: str | None, namespace: str | None, as_json: bool) -> None:
    """List the claims, whom each one names, and the pods that mount it."""
    with cluster() as (core, current):
        namespace = namespace or outer_namespace or current
        claims = _claims(core, namespace)
        mounted_by: dict[str, list[str]] = {}
        for pod in listed(core.list_namespaced_pod, namespace):
            for name in claim_names(pod["spec"]):
                mounted_by.setdefault(name, []).append(pod["metadata"]["name"])
    rows = [
        {
            "claim": name,
            **{key: getattr(claim.owner, key, None) for key in ("user", "server", "hub")},
            "state": _state(claim),
            "pods": mounted_by.get(name, []),
        }
        for name, claim in claims.items()
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif rows:
        cells = (
            [listing(v, most=3) if isinstance(v, list) else v or "" for v in row.values()] for row in rows
        )
        print_table(("CLAIM", "USER", "SERVER", "HUB", "STATE", "MOUNTED BY"), cells)
    else:
        click.echo(f"The namespace {namespace} has no claims; name the hub's with --namespace.")


@command.command("adopt")
@click.argument("name", metavar="[CLAIM]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every home, each for the user that it names.")
@click.option("--user", help="Give CLAIM to this user, instead of the one that it names.")
@click.option("--server", help="As the home of this named server.")
@click.option("--hub", help="The hub_name of the hub that is to have it. By default, the one that it names.")
@click.option("--from-hub", help="With --all, only the homes that name this hub.")
@_namespace
@click.pass_obj
def adopt(
    outer_namespace: str | None,
    name: str | None,
    everything: bool,
    user: str | None,
    server: str | None,
    hub: str | None,
    from_hub: str | None,
    namespace: str | None,
) -> None:
    """Tell the hub that CLAIM belongs to the user of that name, who then gets it at their next start.

    No data is touched, and no home is taken from an account that still exists.
    """
    if everything == bool(name) or (everything and (user or server)):
        raise click.UsageError("Name one claim, or give --all without --user and --server.")
    with cluster() as (core, current):
        namespace = namespace or outer_namespace or current
        claims = _claims(core, namespace)
        for claim in [_named(claims, name, namespace)] if name else _all_homes(claims, from_hub, namespace):
            owner = claim.owner
            if not (owner or (user and hub)):
                raise click.ClickException(
                    f"{claim.name} names nobody; say whose it is with --user and --hub."
                )
            adoption = Adoption(
                hub=hub or (owner.hub if owner else ""),
                user=user or (owner.user if owner else ""),
                server=owner.server if owner and server is None else server or "",
                at=datetime.now(UTC),
                by_name=not everything,
            )
            patch = {"metadata": {"uid": claim.uid, "annotations": {ADOPTION: adoption.annotation()}}}
            core.patch_namespaced_persistent_volume_claim(claim.name, namespace, patch)
            click.echo(printable(f"{claim.name} is marked for {adoption.user}."))
    click.echo("Each user gets it at their next start, unless it belongs to an account that still exists.")


def _named(claims: dict[str, Claim], name: str, namespace: str) -> Claim:
    if name not in claims:
        guess = closest(name, claims)
        advice = f"did you mean {guess}?" if guess else "check --namespace."
        raise click.ClickException(f"The namespace {namespace} has no claim called {quoted(name)}; {advice}")
    return claims[name]


def _all_homes(claims: dict[str, Claim], from_hub: str | None, namespace: str) -> list[Claim]:
    homes = [claim for claim in claims.values() if claim.owner and from_hub in (None, claim.owner.hub)]
    hubs = sorted({claim.owner.hub for claim in homes if claim.owner})
    if not homes:
        raise click.ClickException(f"The namespace {namespace} has no such homes; check --namespace.")
    if len(hubs) > 1:
        raise click.ClickException(
            f"These homes belong to the hubs {listing(hubs)}; choose one with --from-hub."
        )
    return homes
