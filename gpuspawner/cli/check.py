"""`gpuspawner check`."""

import time
from importlib.metadata import entry_points
from typing import BinaryIO

import click

from gpuspawner_client.tables import printable

from ..diagnostics import commitments as promised
from ..messages.reasons import sentence
from ..model.annotations import Owner
from ..model.cluster.inventory import Inventory
from ..model.documents import read_objects
from ..model.policy.schema import Policy
from ..model.policy.text import MAX_POLICY_BYTES, Host, Mistake, PolicyError, Reading, read_policy
from ..model.reasons import Reason
from ..model.wording import listing
from ..scheduler.admission.availability import unusable_because
from ..scheduler.admission.pools import pool_warnings
from ..scheduler.booking import Shortfall
from ..scheduler.commitments import Commitments
from ..scheduler.quota import Person
from ..scheduler.request import Request
from .dump_file import content_of

_SAVE = "`kubectl get nodes -o json`"


def _spawner_settings() -> list[str]:
    (spawner,) = entry_points(group="jupyterhub.spawners", name="gpuspawner")
    return dir(spawner.load())


def _nodes_in(file: BinaryIO) -> Inventory:
    with content_of(file) as data:
        inventory = Inventory.of(
            m for m in read_objects(data) if m["kind"] in ("Node", "NodePool", "ResourceSlice")
        )
    if not inventory.nodes:
        raise click.ClickException(f"{file.name} has no nodes; save {_SAVE}.")
    return inventory


def _useless_profiles(policy: Policy) -> list[Reason]:
    reasons = pool_warnings(policy, Inventory())
    for profile in policy.profiles:
        if (match := profile.gpu) and match.is_whole:
            request = Request(
                Person(Owner("", "")), profile, min(match.counts), {"containers": [{}]}, ("", "")
            )
            if reason := unusable_because(request, policy, Inventory(knows_nodes=False)):
                reasons.append(reason)
    return reasons


def _placed(shortfall: Shortfall, text: str, reading: Reading) -> Mistake:
    """A shortfall as a mistake, at the line of its guarantee or reservation."""
    one = shortfall.commitment
    if one.model:
        return reading.at(("limits", "groups", one.name, "guaranteed", one.model), text)
    return reading.at(("reservations", [r.name for r in reading.policy.reservations].index(one.name)), text)


def _judge(
    reading: Reading, commitments: Commitments, inventory: Inventory
) -> tuple[list[Mistake], list[str]]:
    """The commitments that the cluster certainly cannot cover, and why any others could not be judged."""
    policy, now = reading.policy, time.time()
    short = promised.uncovered(commitments, inventory, now)
    unknown = [rule.name for rule in policy.reservations if rule.profile not in commitments.profiles]
    if not inventory.nodes:
        names = dict.fromkeys([*(one.commitment.name for one in short), *unknown])
        what = f"what is promised to {listing(names)}"
        why = (
            f"the policy's pools alone do not cover {what}"
            if policy.pools
            else f"no nodes were given for {what}"
        )
        return [], [f"{why}; save {_SAVE} and add --from FILE, or run `gpuspawner doctor`"] if names else []
    gaps = [f"the profile of the reservation {name} is not known" for name in unknown]
    if short and (doubt := promised.unseen_nodes(policy, inventory, bool(inventory.pools))):
        names = dict.fromkeys(one.commitment.name for one in short)
        return [], [*gaps, f"these nodes do not cover what is promised to {listing(names)}, but {doubt}"]
    return [
        _placed(one, promised.explained(one, commitments, inventory, now), reading) for one in short
    ], gaps


@click.command("check")
@click.argument("policy", type=click.File("rb"))
@click.option(
    "--from",
    "file",
    type=click.File("rb"),
    help=f"Weigh guarantees and reservations against saved {_SAVE} (or yaml) output. Up to 1 GiB.",
)
def command(policy: BinaryIO, file: BinaryIO | None) -> None:
    """Find the mistakes in the policy file POLICY, each with its line and its fix.

    Exits with 1 if there are any, or if the nodes in --from cannot cover what it guarantees and reserves.
    Warnings do not change the exit status.
    """
    data = policy.read(MAX_POLICY_BYTES + 1)
    try:
        reading = read_policy(data, policy.name, Host(_spawner_settings()))
    except PolicyError as error:
        click.echo(str(error), err=True)
        raise SystemExit(1) from None
    inventory = _nodes_in(file) if file else Inventory()
    commitments = Commitments(reading.policy, inventory)
    remarks = list(promised.out_of_reach(commitments))
    if reading.policy.profiles or file:
        remarks += promised.unknown_profiles(reading.policy, commitments.profiles)
    warnings = sorted([*reading.warnings, *(reading.at(*remark) for remark in remarks)])
    for warning in [*warnings, *map(sentence, _useless_profiles(reading.policy))]:
        click.echo(printable(f"Warning: {warning}"), err=True)
    mistakes, gaps = _judge(reading, commitments, inventory)
    for line in [*(f"Not checked: {gap}." for gap in gaps), *sorted(mistakes)]:
        click.echo(printable(line), err=True)
    if mistakes:
        raise SystemExit(1)
    click.echo(f"{policy.name} is valid.")
