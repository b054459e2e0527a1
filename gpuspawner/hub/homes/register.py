"""All of this hub's homes, claims and folders alike, and who has each one now."""

from collections.abc import Iterable, Iterator, Mapping

from jupyterhub import orm
from sqlalchemy.orm import Session

from ...controller.admission import Admission
from ...kube.records import RecordStore
from ...model.annotations import Owner
from ...model.cluster.objects import Claim, Key
from ...model.homes.gifts import Gift
from ...model.homes.marks import Kept
from ...model.homes.records import HomeRecords
from ..accounts import user_of
from ..state import state_mentions


class Register:
    def __init__(self, admission: Admission, store: RecordStore[HomeRecords]) -> None:
        self._admission, self.store = admission, store

    def homes(self) -> Iterator[tuple[str, Claim]]:
        """Every home with its namespace, as the hub last saw it."""
        return self._with_folders(self._admission.inventory.claims)

    def given(self) -> list[tuple[str, Claim]]:
        return list(self._with_folders(self._admission.inventory.given, given=True))

    def _with_folders(self, claims: Mapping[Key, Claim], given: bool = False) -> Iterator[tuple[str, Claim]]:
        hub, records = self._admission.hub, self.store.records
        for (namespace, _), claim in list(claims.items()):
            if claim.owner and hub.made(claim.owner):
                yield namespace, records.marked(claim)
        for folder in records.folders.values() if records.has_folders else ():
            if (folder.gift or not given) and folder.owner and hub.made(folder.owner):
                yield self.store.namespace, folder

    def of_any(self, owners: Iterable[Owner]) -> list[tuple[str, Claim]]:
        """The homes that name any of these accounts or users. Ask `living_owner` who really has each."""
        owners = list(owners)
        ids, names = {one.account.id for one in owners if one.account}, {one.user for one in owners}
        return [
            (namespace, home)
            for namespace, home in self.homes()
            if home.owner
            and (home.owner.account.id in ids if home.owner.account else home.owner.user in names)
        ]

    def homes_of(self, owner: Owner) -> list[Claim]:
        """The homes that are stamped for the account, and that it still has."""
        found = (home for _, home in self.of_any([owner]) if owner.is_account(home.owner))
        return sorted(
            (home for home in found if not (home.kept or home.deleting)), key=lambda home: home.name
        )

    def folder_of(self, owner: Owner) -> Claim | None:
        records = self.store.records
        folders = records.folders.values() if records.has_folders else ()
        return next((one for one in folders if owner.is_account(one.owner) and not one.kept), None)


def still_has(user: orm.User, claim: Claim) -> bool:
    """Whether its living owner still has a home. A named server's is theirs while a server remembers it."""
    states = (row.state or {} for row in user.orm_spawners.values())
    return not (claim.owner and claim.owner.server) or any(s.get("pvc_name") == claim.name for s in states)


def living_owner(db: Session, claim: Claim) -> orm.User | None:
    """The user whose home it is, or may be. In doubt, a home is taken to be in use."""
    owner, kept = claim.owner, Kept.of(claim)
    if owner is None:
        return None
    user = user_of(db, owner.account) if owner.account else None
    if kept:
        # Its owner is still here if their deletion failed half-way, or the database was restored.
        return user if user and not kept.replaced and still_has(user, claim) else None
    if (gift := Gift.of(claim)) and gift.account:  # so a later user of its owner's name does not have it
        return user
    if user := user or orm.User.find(db, owner.user):  # as after a rebuilt database
        return user
    # One that is not stamped may be a renamed user's, or a team's.
    mentions = state_mentions(claim.uid) | state_mentions(f'"{claim.name}"')
    row = db.query(orm.Spawner).filter(mentions).first()
    return row.user if row else None
