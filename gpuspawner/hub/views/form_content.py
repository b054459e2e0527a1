"""One user's profiles and limits as plain data, for both the form and the API."""

import time

from ...controller.workloads import Workloads
from ...messages.homes import new_home_note
from ...model.homes.ownership import Home
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.admission.profiles import default_of
from ..accounts import is_orphan
from ..pods.catalogue import Catalogue
from .cards import cards_of
from .homes import fullness_entry, gift_entries
from .preselection import preselect
from .status import allowances


def describe(catalogue: Catalogue, workloads: Workloads, switching: bool = False) -> Json:
    """When `switching`, the server's own GPUs count as given back."""
    spawner, admission = catalogue.spawner, catalogue.admission
    # The hub redraws a failed form with the default server's spawner, whose running pod must still count.
    snapshot = admission.allocator.snapshot(
        catalogue.person, None if spawner.active and not switching else (spawner.namespace, spawner.pod_name)
    )
    home: Home | Reason
    try:
        home = catalogue.homes.expected()
    except Refused as refused:
        home = refused.reason
    cards = cards_of(catalogue, home, snapshot)
    saved = spawner.orm_spawner.user_options if spawner.orm_spawner else None
    preselect(
        cards, saved if isinstance(saved, dict) else {}, default_of(catalogue.profiles, catalogue.person).slug
    )
    uses_home = any([card.pop("has_home") for card in cards])  # noqa: C419
    own = home if uses_home and isinstance(home, Home) else None
    about_home = fullness_entry(catalogue.homes.gauged(own), catalogue.homes.gauges)
    notes = [own.note if own and own.note else _new_home_note(catalogue, own), about_home["warning"]]
    return {
        "profiles": cards,
        **allowances(catalogue.person, snapshot, admission, choosing=True),
        "queue_length": len(admission.allocator.places),
        "held": [
            {
                "server": None if lease.job else lease.owner.server,
                "job": lease.job,
                "gpus": float(lease.cards),
                "type": lease.type.name,
                "borrowed": bool(lease.terms.borrowed),
                "orphan": is_orphan(spawner.user.db, lease),
            }
            for lease in snapshot.leases
            if catalogue.person.holds(lease) and lease.id  # or it is still being cleared for them
        ],
        "home": about_home,
        "gifts": gift_entries(catalogue.person.owner, catalogue.homes.gifts),
        "notes": _notes(catalogue, workloads, notes),
    }


def _new_home_note(catalogue: Catalogue, home: Home | None) -> str | None:
    homes = catalogue.homes
    if not (catalogue.spawner.name and homes.is_new_and_apart(home, catalogue.base_spec)):
        return None
    return new_home_note(homes.policy_size if home else None)


def _notes(catalogue: Catalogue, workloads: Workloads, about_home: list[str | None]) -> list[str]:
    spawner, now = catalogue.spawner, time.time()
    notes = [None if spawner.pause_marks.paused else spawner.last_stop, *about_home]  # a pause has its own
    if spawner.ticket and not spawner.active:
        notes.append(
            f"Your place in line is being kept; start {spawner.ticket.profile or 'your server'} to go on."
        )
    for workload in workloads:
        notebook = (
            workload.pod.notebook if workload.deadline and workload.pod and workload.has_live_pod else None
        )
        if notebook and workload.deadline and catalogue.person.owner.is_account(notebook.owner):
            name = f"Your server {notebook.owner.server}" if notebook.owner.server else "Your default server"
            notes.append(workload.deadline.warning(now, notebook.job, name))
    return [note for note in notes if note]
