"""A server's home: found and stamped before each mount, and kept when its owner is deleted."""

import asyncio
import string
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from kubespawner.slugs import escape_slug, safe_slug

from ...controller.admission import Admission
from ...controller.notices import warn_once
from ...kube.api import ApiError
from ...kube.claims import Claims
from ...messages.reasons import sentence
from ...model.cluster.failures import rejection
from ...model.cluster.objects import Claim
from ...model.homes.marks import Adoption, Kept, adoption_for_another
from ...model.homes.mounts import add_mounts, point_at_home
from ...model.homes.ownership import Home, Search, find_home, is_promised
from ...model.homes.sizes import as_quantity
from ...model.policy.schema import Mount
from ...model.quantities import amount
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json, claim_names
from ..accounts import homes_of_other_servers, is_anothers_unstamped, owner_of, user_of
from ..state import Spawner
from .paths import PersonalPaths, Place
from .storage import Storage

DEFAULT_SIZE = "10Gi"
_BIND_SECONDS = 5
_EPHEMERAL = {"emptyDir", "secret", "configMap", "projected", "downwardAPI"}
_JUPYTER_GROUP = 100  # `users`, in Jupyter's images


class Homes:
    """Lives as long as its spawner, and is saved in its state."""

    def __init__(self, spawner: Spawner, admission: Admission, storage: Storage) -> None:
        self._spawner, self._admission, self._storage = spawner, admission, storage
        self._folders, self._kept = storage.folders, storage.kept
        self.gifts, self.gauges = storage.gifts, storage.gauges
        self._configured_size = spawner.storage_capacity or DEFAULT_SIZE
        self.remembered: str | None = None
        self.verified_uid: str | None = None
        self.named_by_hook = False
        self.folder_note: str | None = None  # what the user must be told about their folder
        self.folder_path: str | None = None  # where the last pod mounts it
        self._paths = PersonalPaths(spawner)
        self._places: list[tuple[Place, str]] = []  # in that pod
        # zero-to-jupyterhub always decides, even when that is for no storage at all.
        self._decided_by_admin = "helm.sh/chart" in spawner.common_labels or (
            is_configured(spawner, "storage_pvc_ensure")
            or (is_configured(spawner, "volumes") and not spawner.volumes)
        )

    def load_state(self, state: Json) -> None:
        self.remembered = state.get("pvc_name") if self._spawner.remember_pvc_name else None
        self.verified_uid = state.get("gpuspawner_home_uid")

    def get_state(self, state: Json) -> Json:
        """What to add to KubeSpawner's `state`. A key with no value is removed from it."""
        return {
            "pvc_name": self.remembered if self.template_is_personal else state.get("pvc_name"),
            "gpuspawner_home_uid": self.verified_uid,
        }

    @property
    def template_name(self) -> str:
        return str(self._spawner.expand(self._spawner.pvc_name_template))

    def _template_has(self, *words: str) -> bool:
        fields = [
            field for _, field, _, _ in string.Formatter().parse(self._spawner.pvc_name_template) if field
        ]
        return any(word in field for field in fields for word in (*words, "pod_name"))

    @property
    def template_is_personal(self) -> bool:
        return self._template_has("user") or self._spawner.enable_user_namespaces

    def must_own(self, claim: Claim) -> bool:
        """Whether an unstamped claim is taken for one user's, and so is not for a later account."""
        user, reuses = self._spawner.user.name, self._admission.policy.homes.when_owner_is_gone == "reuse"
        was_made_for_name = claim.owner is not None and claim.owner.user == user
        return _is_named_after(user, claim) and (self.is_personal or (was_made_for_name and not reuses))

    @property
    def is_personal(self) -> bool:
        """A claim that several users share is mounted as it is, and never stamped or deleted."""
        return self.template_is_personal and not self.named_by_hook

    def is_covered(self, spec: Json) -> bool:
        """Whether the hub's own settings mount something as the home."""
        home = self._spawner.home_mount_path.rstrip("/") + "/"
        lasting = {volume["name"] for volume in spec.get("volumes") or () if not volume.keys() & _EPHEMERAL}
        for mount in spec["containers"][0].get("volumeMounts") or ():
            path = mount["mountPath"].rstrip("/") + "/"
            if home.startswith(path) or (path.startswith(home) and mount["name"] in lasting):
                return True
        return False

    def is_default(self, settings: Json, spec: Json) -> bool:
        """Whether no storage is configured, so that a home is ours to add."""
        if self._decided_by_admin or settings["storage_pvc_ensure"] or self.is_covered(spec):
            return False
        # A dataset that is added later must not take away the home that a server already has.
        others = claim_names(spec)
        return not others or bool(self.remembered and not {self.remembered, self.template_name} & {*others})

    def mount(self, spec: Json, name: str, is_default: bool) -> None:
        point_at_home(spec, name, {self.template_name, self._spawner.pvc_name})
        self._point_at_default_home(spec)
        if is_default:
            add_mounts(
                spec, [Mount.model_construct(path=self._spawner.home_mount_path, claim=name)], frozenset()
            )
            spec.setdefault("securityContext", {}).setdefault("fsGroup", _JUPYTER_GROUP)

    def _point_at_default_home(self, spec: Json) -> None:
        """Some hubs also mount the default server's home in named ones, by the name that it would have."""
        spawner = self._spawner
        default = spawner.name and self._template_has("server") and spawner.user.orm_spawners.get("")
        if default and (name := (default.state or {}).get("pvc_name")):
            point_at_home(spec, name, {spawner.expand_as(spawner.pvc_name_template, spawner.user.name, "")})

    async def point_at_folders(self, spec: Json, home: Home | None) -> None:
        """Where a shared volume has a folder for each user name, mount the one that is this account's."""
        own_claims = {home.name, self.template_name, self._spawner.pvc_name} if home else set()
        self.folder_note = None
        self._places = places = self._paths.find(spec, own_claims)
        self.folder_path = (self._paths.home_mount(spec, places) or {}).get("mountPath")
        if places:
            folder = await self._folders.find(self._spawner.user)
            self._paths.redirect(places, folder.name)
            if note := folder.note:
                self.folder_note = note
                self._spawner.log.warning("To %s: %s", self._spawner.full_name, note)

    def mount_folder(self, spec: Json, folder: str, path: str) -> bool:
        """Add another user's folder to the pod of the last `point_at_folders`. False if that has none."""
        return self._paths.mount_another(spec, self._places, folder, path)

    def gauged(self, home: Home | None) -> Claim | None:
        """What a server with this home measures: its claim, or else the user's folder."""
        if home:
            return home.claim
        return self._storage.register.folder_of(owner_of(self._spawner.user, self._admission.hub))

    def is_new_and_apart(self, home: Home | None, spec: Json) -> bool:
        """Whether this named server will start with an empty home that no other server has."""
        if home:
            return home.claim is None and self._template_has("server")
        is_first_start = "pod_name" not in (self._spawner.orm_spawner.state or {})
        return is_first_start and self._paths.is_per_server(spec)

    @property
    def policy_size(self) -> int | None:
        return self._storage.growth.size_of(self._spawner.user)

    def _new_capacity(self, capacity: str) -> str:
        """The policy's size replaces the hub's `storage_capacity`, but not a larger one from a hook."""
        if (size := self.policy_size) is None:
            return capacity
        is_larger = capacity != self._configured_size and amount("storage", capacity) > size
        return capacity if is_larger else as_quantity(size)

    def _search(self) -> Search:
        spawner, hub, per_server = self._spawner, self._admission.hub, self._template_has("server")
        names = [self.template_name]
        if spawner.handle_legacy_names:
            names.append(spawner.expand(spawner.pvc_name_template, slug_scheme="escape"))
        return Search(
            hub=hub,
            owner=owner_of(spawner.user, hub, spawner.name if per_server else ""),
            namespace=spawner.namespace,
            names=tuple(dict.fromkeys(names)),
            exists=lambda account: user_of(spawner.user.db, account) is not None,
            when_owner_is_gone=self._admission.policy.homes.when_owner_is_gone,
            is_anothers=lambda claim: is_anothers_unstamped(spawner.user, claim, hub),
            remembered=self.remembered,
            verified_uid=self.verified_uid,
            taken=homes_of_other_servers(spawner) if per_server else frozenset(),
        )

    @property
    def claims(self) -> Claims:
        return Claims(
            self._spawner.cluster, self._spawner.namespace, self._spawner.k8s_api_request_retry_timeout
        )

    def _watched(self) -> dict[str, Claim]:
        namespace = self._spawner.namespace
        return {
            name: self._kept.marked(claim)
            for (space, name), claim in self._admission.inventory.claims.items()
            if space == namespace
        }

    def expected(self) -> Home:
        """From the watch alone, for the form."""
        return find_home(self._search(), self._watched())

    async def find(self, search: Search | None = None) -> Home:
        """Confirmed against the API server: every claim that the answer rests on is read afresh."""
        await self._kept.ready()
        search, known = search or self._search(), self._watched()
        unread = {search.remembered} if search.remembered else {*search.names}
        read: set[str] = set()
        while True:
            known = {name: claim for name, claim in known.items() if name not in unread} | await self._read(
                unread
            )
            read |= unread
            # The template's names matter only to a server that does not have its own home from last time.
            last = known.get(search.remembered or "")
            is_own = last and search.owner.is_account(last.owner) and not last.kept
            if not is_own and (unread := {*search.names} - read):
                continue
            home = find_home(search, known)
            unread = {home.name, (home.displaced or home).name} - read
            if not unread:
                return home

    async def _read(self, names: set[str]) -> dict[str, Claim]:
        return {name: self._kept.marked(claim) for name, claim in (await self.claims.read(names)).items()}

    async def prepare(self, home: Home) -> Claim:
        """Create or stamp the claim, so that it can be mounted."""
        for _ in range(3):
            try:
                if old := home.displaced:  # first, since stamping uses the adoption up
                    await self._kept.mark(
                        self.claims, old, Kept.as_replaced(old, self._search().owner, _now())
                    )
                claim = await self._create_or_stamp(home)
                await self._kept.take_back(claim)
            except ApiError as error:
                if self._spawner.cluster.is_outage(error):
                    raise
                if error.status != 409:
                    raise Refused(rejection("home", error.message)) from None
                # Someone else made or changed it meanwhile, so its owner must be checked again.
                again = await self.find()
                if again.name != home.name:
                    raise Refused(Reason("home_changed", home=home.name)) from None
                home = again
            else:
                self.remembered = claim.name
                self.verified_uid = None if self._search().owner.is_account(claim.owner) else claim.uid
                if claim.is_stamped:
                    await self._storage.growth.grow(self._spawner.namespace, claim, self.policy_size)
                await self._until_bound(claim)
                return claim
        raise Refused(Reason("home_keeps_changing", home=home.name))

    async def _until_bound(self, claim: Claim) -> None:
        """The scheduler turns down a pod that precedes its volume, and may not look again for minutes."""
        inventory, key = self._admission.inventory, (self._spawner.namespace, claim.name)
        storage_class = inventory.storage_classes.get(claim.storage_class or "")
        if claim.volume or (storage_class and storage_class.follows_first_pod):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_BIND_SECONDS if storage_class else _BIND_SECONDS / 10):
                while not ((seen := inventory.claims.get(key)) and seen.uid == claim.uid and seen.volume):
                    await asyncio.sleep(0.005)

    async def _create_or_stamp(self, home: Home) -> Claim:
        spawner, owner = self._spawner, self._search().owner
        if home.claim is None:
            spawner.storage_capacity = spawner.storage_capacity or DEFAULT_SIZE
            manifest = spawner.as_json(spawner.get_pvc_manifest())
            manifest["metadata"]["name"] = home.name
            requests = manifest["spec"]["resources"]["requests"]
            requests["storage"] = self._new_capacity(requests["storage"])
            return await self.claims.create(manifest, owner)
        claim = home.claim
        is_unmarked = not (claim.kept or claim.gift) and claim.adoption == adoption_for_another(claim, owner)
        if claim.owner == owner and is_unmarked:
            return claim
        if not self._is_a_home(claim):
            return claim
        if stamped := await self.claims.stamp(home.claim, owner):
            return stamped
        if home.must_stamp:
            raise Refused(Reason("home_not_stamped", home=home.name))
        warn_once(
            spawner.log, "Older homes are mounted unstamped; grant the hub patch on persistentvolumeclaims."
        )
        return home.claim

    def _is_a_home(self, claim: Claim) -> bool:
        """KubeSpawner also remembers shared claims, which name whoever came first."""
        users = {self._spawner.user.name, *([claim.owner.user] if claim.owner else [])}  # it may be renamed
        own_name = claim.name in self._search().names or any(_is_named_after(user, claim) for user in users)
        adoption = Adoption.of(claim)
        return bool(own_name or claim.is_stamped or claim.kept or (adoption and adoption.by_name))

    async def delete(self) -> None:
        """Mark what the server leaves behind as kept. `KeptHomes` deletes it when its time is up."""
        spawner = self._spawner
        if spawner.name and not (spawner.delete_pvc and self._template_has("server")):
            return
        try:
            await self._admission.view.settled(10, "persistentvolumeclaims")
            await self._admission.source.refresh()
            for claim in await self._left_behind():
                await self._keep(claim)
        finally:
            if not spawner.name:  # the default server goes only with its user
                await self._folders.keep(spawner.user)
                await self.gifts.end_for(owner_of(spawner.user, self._admission.hub))

    async def _left_behind(self) -> list[Claim]:
        spawner, search = self._spawner, replace(self._search(), when_owner_is_gone="refuse")
        await self._kept.ready()
        names = set()
        try:
            if self.template_is_personal and (claim := (await self.find(search)).claim):
                names = {claim.name} if self._is_a_home(claim) else set()
        except Refused as refused:
            spawner.log.warning(
                "Leaving the home of %s as it is: %s", spawner.full_name, sentence(refused.reason)
            )
        if spawner.name:
            names -= search.taken
        else:
            names |= {
                name
                for name, claim in self._watched().items()
                if search.owner.is_account(claim.owner) or is_promised(search, claim)
            }
        return list((await self._read(names)).values())

    async def _keep(self, claim: Claim) -> None:
        spawner, owner, earlier = self._spawner, self._search().owner, Kept.of(claim)
        if not (claim.is_stamped or earlier or Adoption.of(claim)):
            claim = await self.claims.stamp(claim, owner) or claim  # as its next start would have
        # Only a home that is provably theirs is ever deleted, and one that an adoption replaced never is.
        expires = spawner.delete_pvc and owner.is_account(claim.owner) and not (earlier and earlier.replaced)
        keep_for = self._admission.policy.homes.keep_for if expires else None
        kept = Kept.after_deletion(claim, owner, _now(), keep_for)
        await self._kept.mark(self.claims, claim, kept)
        until = (
            f"until {kept.until:%Y-%m-%d %H:%M} UTC" if kept.until else "until an administrator deletes it"
        )
        spawner.log.info("Keeping %s, the home of %s, %s", claim.name, spawner.full_name, until)


def _is_named_after(user: str, claim: Claim) -> bool:
    slugs = safe_slug(user, max_length=48), escape_slug(user)  # as in KubeSpawner's templates
    return any(f"-{slug}-" in f"-{claim.name}-" for slug in slugs)


def _now() -> datetime:
    return datetime.now(UTC)


def is_configured(spawner: Spawner, trait: str) -> bool:
    """Whether the admin set it, as opposed to its having its default."""
    return any(trait in spawner.config.get(section, {}) for section in spawner.section_names())
