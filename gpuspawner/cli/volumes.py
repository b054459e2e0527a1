"""`gpuspawner volumes`."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import click
from kubernetes.client import ApiException

from gpuspawner_client.tables import print_table, printable

from ..model.annotations import ADOPTION, Owner
from ..model.cluster.objects import Claim
from ..model.homes.gifts import Gift
from ..model.homes.marks import Adoption, Kept, adoption_for_another, expiry
from ..model.homes.records import FOLDER, HOMES, HomeRecords
from ..model.quantities import size_text
from ..model.scheduling import claim_names
from ..model.times import iso
from ..model.wording import listing
from .home_reading import hubs_cluster, named, namespace_option, of_one_hub, read_homes, read_records
from .kube import listed
from .volume_gifts import give, take_back

_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _state(claim: Claim) -> str:
    if gift := Gift.of(claim):
        return f"{'given' if gift.account else 'offered'} to {gift.user} at {gift.shown_path}"
    if adoption := Adoption.of(claim):
        return f"adopted for {adoption.user}"
    if kept := Kept.of(claim):
        return "replaced" if kept.replaced else "kept"
    return "stamped" if claim.is_stamped else "unstamped" if claim.owner else "no owner"


def _size(claim: Claim) -> str:
    if claim.requested and claim.capacity and claim.requested > claim.capacity:
        return f"{size_text(claim.capacity)}, growing to {size_text(claim.requested)}"
    return size_text(claim.size) if claim.size else ""


@click.group("volumes", invoke_without_command=True)
@namespace_option
@_json
@click.pass_context
def command(context: click.Context, namespace: str | None, as_json: bool) -> None:
    """List homes, and give them back to their owners or on to others. Uses KUBECONFIG."""
    context.obj = namespace
    if context.invoked_subcommand is None:
        context.invoke(list_claims, namespace=namespace, as_json=as_json)


command.add_command(give)
command.add_command(take_back)


@command.command("list")
@namespace_option
@_json
def list_claims(namespace: str | None, as_json: bool) -> None:
    """List the homes, whom each one names, when a kept one is deleted, and the pods that mount it."""
    with hubs_cluster(namespace) as (core, namespace):
        claims = list(read_homes(core, namespace, read_records(core, namespace)))
        mounted_by: dict[str, list[str]] = {}
        for pod in listed(core.list_namespaced_pod, namespace):
            for name in claim_names(pod["spec"]):
                mounted_by.setdefault(name, []).append(pod["metadata"]["name"])
    rows = [
        {
            "claim": claim.name,
            **{key: getattr(claim.owner, key, None) for key in ("user", "server", "hub")},
            "state": _state(claim),
            "expires": iso(expiry(claim)),
            "pods": mounted_by.get(claim.name, []),
            "size": claim.size,
        }
        for claim in claims
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    elif rows:
        for entry, claim in zip(rows, claims, strict=True):
            entry |= {"pods": listing(mounted_by.get(claim.name, []), most=3), "size": _size(claim)}
        cells = ([value or "" for value in entry.values()] for entry in rows)
        print_table(("CLAIM", "USER", "SERVER", "HUB", "STATE", "EXPIRES", "MOUNTED BY", "SIZE"), cells)
    else:
        click.echo(f"The namespace {namespace} has no claims; name the hub's with --namespace.")


@command.command("adopt")
@click.argument("name", metavar="[CLAIM]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every home, each for the user that it names.")
@click.option("--user", help="Give CLAIM to this user, instead of the one that it names.")
@click.option("--server", help="As the home of this named server.")
@click.option("--hub", help="The hub_name of the hub that is to have it. By default, the one that it names.")
@click.option("--from-hub", help="Only the homes that name this hub.")
@click.option("--replace", "replaces", is_flag=True, help="Even if the user has a home, which is then kept.")
@namespace_option
def adopt(
    name: str | None,
    everything: bool,
    user: str | None,
    server: str | None,
    hub: str | None,
    from_hub: str | None,
    replaces: bool,
    namespace: str | None,
) -> None:
    """Tell the hub that CLAIM belongs to the user of that name, who then gets it at their next start.

    No data is touched, and no home is taken from an account that still exists.
    """
    if everything == bool(name) or (everything and (user or server or replaces)):
        raise click.UsageError("Name one claim, or give --all without --user, --server and --replace.")
    with hubs_cluster(namespace) as (core, namespace):
        records = read_records(core, namespace)
        homes = list(read_homes(core, namespace, records))
        offered = [claim for claim in homes if from_hub in (None, claim.owner and claim.owner.hub)]
        adopted = []
        for claim in named(offered, name, namespace) if name else _all_homes(offered, namespace):
            owner = claim.owner
            if not (owner or (user and hub)):
                raise click.ClickException(
                    f"{claim.name} names nobody; say whose it is with --user and --hub."
                )
            if claim.gift:
                raise click.ClickException(
                    f"{claim.name} is given to someone; run `volumes take-back` first."
                )
            if server and claim.name.startswith(FOLDER):
                raise click.ClickException("A folder serves all of a user's servers; leave out --server.")
            kept = Kept.of(claim)
            adoption = Adoption(
                hub=hub or (owner.hub if owner else ""),
                user=user or (kept.user if kept else owner.user if owner else ""),
                server=owner.server if owner and server is None else server or "",
                at=datetime.now(UTC),
                by_name=not everything,
                replaces=replaces,
            )
            if name and not replaces:
                _check_has_no_home(adoption, claim, homes)
            adopted.append(replace(claim, adoption=adoption.annotation()))
        _save(core, namespace, records, adopted)
    for claim in adopted:
        if marked := Adoption.of(claim):
            click.echo(printable(f"{claim.name} is marked for {marked.user}."))
    click.echo(
        "Each user gets it at their next start. A home whose present account still exists stays with that "
        "account until it is deleted, and is then kept for the new user."
    )


def _check_has_no_home(adoption: Adoption, claim: Claim, homes: list[Claim]) -> None:
    theirs = Owner(adoption.hub, adoption.user, server=adoption.server)

    def is_theirs(home: Claim) -> bool:
        names_them = home.owner and replace(home.owner, account=None) == theirs
        same_kind = home.name.startswith(FOLDER) == claim.name.startswith(FOLDER)
        return bool(names_them and same_kind and not (home.deleting or Kept.of(home)))

    # Where this is one of several that name them, the hub knows which is in use, and tells the user.
    if not is_theirs(claim) and (others := [home.name for home in homes if is_theirs(home)]):
        raise click.ClickException(
            printable(
                f"{adoption.user} already has the home {listing(others)}; add --replace to give them "
                f"{claim.name} in its place, and keep the other."
            )
        )


def _save(core: Any, namespace: str, records: HomeRecords, adopted: list[Claim]) -> None:
    if folders := [claim for claim in adopted if claim.name.startswith(FOLDER)]:
        try:
            core.create_namespaced_secret(namespace, HOMES.next_secret(records.with_folders(folders)))
        except ApiException as error:
            if error.status != 409:
                raise
        saved = read_records(core, namespace).folders
        if any(saved.get(folder.uid) != folder for folder in folders):
            raise click.ClickException("The hub changed its record of the folders meanwhile; try again.")
    for claim in adopted:
        if not claim.name.startswith(FOLDER):
            patch = {"metadata": {"uid": claim.uid, "annotations": {ADOPTION: claim.adoption}}}
            core.patch_namespaced_persistent_volume_claim(claim.name, namespace, patch)


def _all_homes(claims: list[Claim], namespace: str) -> list[Claim]:
    """The homes that `adopt --all` marks.

    It passes over those of deleted users, whose names may be someone else's now, and those that an admin has
    given to another user.
    """
    homes = [claim for claim in claims if claim.owner]
    if not homes:
        raise click.ClickException(f"The namespace {namespace} has no such homes; check --namespace.")
    return [
        claim
        for claim in of_one_hub(homes)
        if not (Kept.of(claim) or claim.gift or (claim.owner and adoption_for_another(claim, claim.owner)))
    ]
