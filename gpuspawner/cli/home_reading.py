"""Find homes for `gpuspawner volumes`: the claims, and the folders that are on record."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click
from kubernetes.client import ApiException

from ..model.cluster.objects import Claim, read_claim
from ..model.homes.records import HOMES, HomeRecords
from ..model.wording import listing, quoted, suggestion
from .kube import cluster, listed

namespace_option = click.option("--namespace", "-n", help="The hub's namespace. By default, the current one.")


@contextmanager
def hubs_cluster(namespace: str | None) -> Iterator[tuple[Any, str]]:
    """The core API and the hub's namespace: the subcommand's --namespace, the group's, or the current one."""
    with cluster() as (core, current):
        yield core, namespace or click.get_current_context().obj or current


def read_records(core: Any, namespace: str) -> HomeRecords:
    try:
        secrets = list(listed(partial(core.list_namespaced_secret, label_selector=HOMES.selector), namespace))
        return HOMES.read(HOMES.newest(secrets))
    except ApiException as error:
        if error.status != 403:
            raise
        click.echo("You may not list Secrets, so folders on shared volumes are left out.", err=True)
        return HomeRecords()
    except ValueError as error:
        raise click.ClickException(f"{error}; restore it from a backup.") from None


def read_homes(core: Any, namespace: str, records: HomeRecords) -> Iterator[Claim]:
    """Every claim in the namespace, and then the folders that are on record."""
    for manifest in listed(core.list_namespaced_persistent_volume_claim, namespace):
        yield records.marked(read_claim(manifest))
    if records.has_folders:
        yield from records.folders.values()


def named(claims: list[Claim], name: str, namespace: str) -> list[Claim]:
    found = [claim for claim in claims if claim.name == name]
    if not found:
        advice = suggestion(name, [claim.name for claim in claims]) or "check --namespace."
        raise click.ClickException(f"The namespace {namespace} has no claim called {quoted(name)}; {advice}")
    if found[0].deleting:
        raise click.ClickException(f"{name} is already being deleted, so it cannot be given to anyone.")
    return of_one_hub(found)


def of_one_hub(homes: list[Claim]) -> list[Claim]:
    hubs = sorted({claim.owner.hub for claim in homes if claim.owner})
    if len(hubs) > 1:
        raise click.ClickException(
            f"These homes belong to the hubs {listing(hubs)}; choose one with --from-hub."
        )
    return homes
