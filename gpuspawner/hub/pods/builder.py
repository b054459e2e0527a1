"""Turn a spawner's options into a request for GPUs, and keep that current until its pod is built."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ...controller.driver import Driver
from ...controller.tasks import wait_for
from ...kube.api import NETWORK_ERRORS, ApiError
from ...lifecycle import events
from ...model.homes.ownership import Home
from ...model.reasons import Reason, Refused
from ...scheduler.admission.profiles import DefaultProfile, InheritedProfile, access_denied
from ...scheduler.request import Assignment, Request, Size
from ..delivery.supply import ClientSupply
from ..homes.claims import Homes
from ..state import Spawner
from .catalogue import Catalogue, Selection
from .site_code import SavedSettings

# Both matter only in the first moments after the hub starts.
_BRIEF_WAIT = 3
_GPU_WAIT = 60
_RECHECK_SECONDS = 60  # for a waiter's groups and budget


class PodBuilder:
    """What has been chosen for one workload's pod. `manifests.py` writes it into the pod."""

    catalogue: Catalogue
    selection: Selection

    def __init__(
        self,
        spawner: Spawner,
        homes: Homes,
        client: ClientSupply,
        driver: Driver,
        check: Callable[[Selection], None] = lambda selection: None,
        replaces: str | None = None,
    ) -> None:
        """`check` may refuse a selection that the user could otherwise have. `replaces` is a switch's."""
        self._replaces = replaces
        self.spawner, self.homes, self.client, self.driver = spawner, homes, client, driver
        self.admission, self._check = driver.admission, check
        self.home: Home | None = None
        self.gift_notes: list[str] = []  # on the given homes that its pod goes without
        self.profile_assignment = Assignment(
            Size()
        )  # the last for the profile, before a hook changed its pod
        self.is_changed_by_site = False  # whether its GPUs are those that the site's code gave its pod
        self.is_building = False  # from the start of an attempt until the pod has its size and its home
        self.settings: SavedSettings | None = None  # as they were before the first attempt
        self.steered: bool | None = None  # whether a CPU pod was sent near GPUs for its new home's sake
        self._has_aged = False

    @property
    def request(self) -> Request:
        assert self.driver.workload.request
        return self.driver.workload.request

    @property
    def assignment(self) -> Assignment:
        return self.driver.workload.assignment

    @property
    def is_inherited(self) -> bool:
        return isinstance(self.selection.profile, InheritedProfile)

    async def choose(self) -> Selection:
        """Read the options under the policy as it is now. Raises Refused."""
        self.catalogue = catalogue = await Catalogue.of(
            self.spawner, self.homes, self.admission, spawning=True
        )
        options, self._chosen_under = self.spawner.user_options, self.admission.policy
        try:
            profile = catalogue.choose(options)
        except Refused as refused:
            # A default profile goes and comes back with its nodes, and one who waited for it keeps the place.
            has_own_profiles = self.admission.policy.profiles or self.spawner.profile_list
            if self.driver.workload.resumed and refused.reason.label == "options" and not has_own_profiles:
                raise Refused(Reason("profile_away")) from None
            raise
        if denied := access_denied(profile, catalogue.person):
            raise Refused(denied)
        self.selection = catalogue.select(profile, options)
        self._check(self.selection)
        return self.selection

    async def prepare(self) -> Request:
        """Comes after the site's hooks and its own `start`, which may change the options and any setting."""
        self.homes.named_by_hook = self.spawner.pvc_name != self.homes.template_name
        if not await self.admission.settled(_BRIEF_WAIT):
            needs_gpus = True
            with suppress(Refused):
                needs_gpus = bool((await self.choose()).count)
            if needs_gpus:
                await self.admission.settled(_GPU_WAIT)
        request = await self._new_request()
        if not (self.spawner.job or self.driver.workload.resumed):  # a job's is settled when it is submitted
            self.catalogue.paying.settle(self.selection.profile, self.selection.account)
        return request

    async def _new_request(self) -> Request:
        admission = self.admission
        if (await self.choose()).count and not admission.not_ready and admission.history.is_missed:
            await admission.history.settled()
            await self.choose()
        if self.selection.count and (not_ready := admission.not_ready):
            raise Refused(not_ready)
        self.home = await self._find_home() if self.selection.has_home else None
        self.is_changed_by_site = False
        return replace(self.catalogue.request(self.selection, self.home), replaces=self._replaces)

    async def _find_home(self) -> Home:
        try:
            if not await self.admission.view.settled(_GPU_WAIT, "persistentvolumeclaims"):
                raise TimeoutError
            return await self.homes.find()
        except (ApiError, *NETWORK_ERRORS) as error:
            self.spawner.log.warning("Cannot read the home of %s: %r", self.spawner.full_name, error)
            raise Refused(Reason("home_unreadable")) from None

    def undo_attempt(self) -> None:
        self.is_building = False
        if self.settings:
            self.settings.restore()

    async def refresh(self) -> None:
        """Before an attempt. Hours may have passed, so the home and the user's rights are checked again."""
        self.undo_attempt()
        if self.driver.workload.setbacks:
            # Not a new request, which would forget what hooks and earlier attempts have added to it.
            await self.choose()
            person = self.catalogue.payer(self.selection)
            self.driver.handle(events.Changed(replace(self.request, person=person)))
            self.home = self.home and await self._find_home()
        elif self._has_aged:
            self.driver.confirm(await self._new_request())
        if not self.request.sized:
            self.profile_assignment = self.assignment

    async def keep_current(self) -> None:
        """While it waits: follow the policy, and the user's groups and budget. Raises Refused."""
        self.undo_attempt()
        self._has_aged, source = True, self.admission.source
        while True:
            if source.policy is self._chosen_under:
                await wait_for(source.changed, _RECHECK_SECONDS)
            await self.admission.rechecks.take()
            self._chosen_under = source.policy
            if request := await self._current_request():
                self.driver.handle(events.Changed(request))

    async def _current_request(self) -> Request | None:
        earlier = self.selection
        try:
            selection = await self.choose()
            request = self.catalogue.request(selection, self.homes.expected() if selection.has_home else None)
        except Refused as refused:
            # A default profile goes and comes back with its nodes.
            if refused.reason.label == "unknown" or isinstance(earlier.profile, DefaultProfile):
                return None
            raise
        if self.is_changed_by_site:
            request = replace(self.request, person=request.person)
        if request.count and request.person.out_of_budget:
            raise Refused(request.person.out_of_budget)
        return replace(request, replaces=self._replaces) if request.count else None
