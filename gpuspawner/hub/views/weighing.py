"""Ask admission about each variant of a form's profiles."""

from dataclasses import dataclass, field

from ...controller.notices import warn_once
from ...model.homes.ownership import Home
from ...model.policy.schema import Profile
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.admission.availability import Availability, availability
from ...scheduler.request import Request
from ...scheduler.snapshot import Snapshot
from ..pods.catalogue import Catalogue, Selection
from .charges import Charges

Outcome = tuple[Json, Availability | Reason | None]  # for some options; None if it cannot be foreseen


@dataclass
class Weighed:
    outcomes: list[Outcome] = field(default_factory=list)
    accounts: list[Json] = field(default_factory=list)
    has_home: bool = False


class Weighing:
    """For one form. `home` is the user's, or the reason why they cannot have it."""

    def __init__(self, catalogue: Catalogue, home: Home | Reason, snapshot: Snapshot) -> None:
        self._catalogue, self._home, self._snapshot = catalogue, home, snapshot
        self._charges = Charges(catalogue.paying)
        self._plain: Request | None = None  # of a profile that overrides nothing, as most do

    def of(self, profile: Profile) -> Weighed:
        catalogue, found = self._catalogue, Weighed()
        for options in catalogue.variants(profile) or [{}]:
            try:
                selection = catalogue.select(profile, options)
                found.has_home |= selection.has_home
                request = self._request(selection)
                if selection.count:
                    found.accounts = self._charges.choices(selection.profile)
                found.outcomes.append((options, availability(request, self._snapshot)))
            except Refused as refused:
                found.outcomes.append((options, refused.reason))
            except Exception as error:  # such as a callable override that needs what a hook will set
                warn_once(
                    catalogue.spawner.log, f"The form cannot foresee the profile {profile.slug}: {error!r}"
                )
                found.outcomes.append((options, None))
        return found

    def _request(self, selection: Selection) -> Request:
        """Raises Refused."""
        home = self._home if selection.has_home else None
        if isinstance(home, Reason):
            raise Refused(home)
        catalogue, payer = self._catalogue, self._charges.payer(selection.profile)
        if any(selection.overrides):
            return catalogue.request(selection, home, payer)
        self._plain = self._plain or catalogue.request(selection, home, payer)
        return catalogue.with_pod_of(self._plain, selection, payer)
