"""`gpuspawner volumes give` and `take-back`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import click
from kubernetes.client import ApiException

from gpuspawner_client.tables import printable

from ..messages.reasons import sentence
from ..model.annotations import GIFT, KEPT
from ..model.cluster.objects import Claim, read_claim
from ..model.homes.gifts import Gift, check_can_be_given, checked_path, default_path, taken_back
from ..model.homes.marks import expiry
from ..model.homes.records import FOLDER, HOMES
from ..model.reasons import Reason, Refused
from ..model.times import iso
from .home_reading import hubs_cluster, named, namespace_option, read_homes, read_records
from .kube import listed


@click.command("give")
@click.argument("name", metavar="CLAIM")
@click.option("--to", "user", required=True, metavar="USER", help="Who gets the files.")
@click.option(
    "--at", "path", metavar="PATH", help="A folder in their home, or an absolute path. [from-OWNER]"
)
@click.option(
    "--wait",
    type=click.IntRange(0, 3600),
    default=30,
    show_default=True,
    help="How many seconds to wait for the hub's answer.",
)
@namespace_option
def give(name: str, user: str, path: str | None, wait: int, namespace: str | None) -> None:
    """Give USER the files in CLAIM, whose owner has been deleted, beside their own.

    USER can read, change and delete all of them, from their next start. The home no longer expires.
    """
    with hubs_cluster(namespace) as (core, namespace), _refusing():
        home = _read(core, namespace, name)
        check_can_be_given(home)
        offer = Gift(user, checked_path(default_path(home) if path is None else path), datetime.now(UTC))
        _save_gift(core, namespace, replace(home, gift=offer.annotation()))
        # Only the hub knows who has an account.
        deadline, gift = time.monotonic() + wait, offer
        while gift.is_unanswered and time.monotonic() < deadline:
            time.sleep(0.25)
            now = _read_again(core, namespace, home)
            if (found := Gift.of(now)) is None or found.at != offer.at:
                raise Refused(Reason("gift_changed", home=name))
            if (gift := found).refusal:
                _save_gift(core, namespace, replace(now, gift=home.gift))
                raise click.ClickException(printable(gift.refusal))
    if gift.is_unanswered:
        raise click.ClickException(
            printable(
                f"The hub has not answered, so {name} is only offered to {user}, and does not expire; "
                "see that the hub is running and may patch claims, and then look at `gpuspawner volumes`."
            )
        )
    click.echo(
        printable(f"{name} is given to {gift.user}, who finds it in {gift.shown_path} at their next start.")
    )


@click.command("take-back")
@click.argument("name", metavar="CLAIM")
@namespace_option
def take_back(name: str, namespace: str | None) -> None:
    """End the gift of CLAIM. No file is changed, and the time for which it is kept begins again."""
    with hubs_cluster(namespace) as (core, namespace), _refusing():
        if not (home := _read(core, namespace, name)).gift:
            raise Refused(Reason("gift_not_given", home=name))
        _save_gift(core, namespace, home := taken_back(home, datetime.now(UTC)))
    until = iso(expiry(home)) or "you delete it"
    click.echo(printable(f"{name} is kept until {until}. A server that has it keeps it until it stops."))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise click.ClickException(printable(sentence(refused.reason))) from None


def _read(core: Any, namespace: str, name: str) -> Claim:
    return named(list(read_homes(core, namespace, read_records(core, namespace))), name, namespace)[0]


def _read_again(core: Any, namespace: str, home: Claim) -> Claim:
    if home.name.startswith(FOLDER):
        return read_records(core, namespace).folders.get(home.uid, home)
    by_name = partial(
        core.list_namespaced_persistent_volume_claim, field_selector=f"metadata.name={home.name}"
    )
    return next(map(read_claim, listed(by_name, namespace)), home)


def _save_gift(core: Any, namespace: str, home: Claim) -> None:
    """Store the home's gift. Raises Refused if the hub has changed the home since it was read."""
    if home.name.startswith(FOLDER):
        records = read_records(core, namespace)
        if replace(records.folders.get(home.uid, home), gift=home.gift) != home:
            raise Refused(Reason("gift_changed", home=home.name))
        write = partial(
            core.create_namespaced_secret, namespace, HOMES.next_secret(records.with_folders([home]))
        )
    else:
        patch = {
            "metadata": {"resourceVersion": home.version, "annotations": {GIFT: home.gift, KEPT: home.kept}}
        }
        write = partial(core.patch_namespaced_persistent_volume_claim, home.name, namespace, patch)
    try:
        write()
    except ApiException as error:
        raise Refused(Reason("gift_changed", home=home.name)) if error.status == 409 else error from None
