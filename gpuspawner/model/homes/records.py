"""What cannot be written on a claim: whose each shared folder is, and marks that need `patch`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..annotations import ADOPTION, GIFT, HUB, KEPT, Owner
from ..cluster.objects import Claim, read_claim
from ..scheduling import Json
from ..series import Series

FOLDER = "folder/"  # no claim has a slash in its name


def folder(name: str, owner: Owner, adoption: str | None = None) -> Claim:
    """A folder is read as a claim, so that one set of rules says whose both are."""
    return _read_folder({"name": name, **owner.annotations(), ADOPTION: adoption})


def _read_folder(entry: Json) -> Claim:
    metadata = {"name": entry["name"], "uid": f"{entry[HUB]}/{entry['name']}", "annotations": entry}
    claim = read_claim({"metadata": metadata})
    return replace(
        claim, created=claim.owner.account.created if claim.owner and claim.owner.account else None
    )


@dataclass(frozen=True)
class HomeRecords:
    """One version of the Secret's content."""

    version: int = 0
    folders: Mapping[str, Claim] = field(default_factory=dict)  # by uid
    kept: Mapping[str, str] = field(default_factory=dict)  # by a claim's uid, in place of its annotation
    has_folders: bool = False  # until a server has mounted one, `folders` is only a precaution

    def marked(self, claim: Claim) -> Claim:
        return replace(claim, kept=self.kept[claim.uid]) if claim.uid in self.kept else claim

    def with_folders(self, folders: Iterable[Claim], without: str | None = None) -> "HomeRecords":
        others = {uid: claim for uid, claim in self.folders.items() if uid != without}
        return replace(self, folders=others | {claim.uid: claim for claim in folders})

    def with_mark(self, uid: str, mark: str | None) -> "HomeRecords":
        return replace(self, kept={key: text for key, text in {**self.kept, uid: mark}.items() if text})


def _dump(records: HomeRecords) -> Json:
    folders = [
        {"name": claim.name, **claim.owner.annotations(), ADOPTION: claim.adoption, KEPT: claim.kept}
        | ({GIFT: claim.gift} if claim.gift else {})
        for claim in records.folders.values()
        if claim.owner
    ]
    return {"folders": folders, "kept": records.kept, "has_folders": records.has_folders}


def _load(data: Json) -> HomeRecords:
    folders = {claim.uid: claim for claim in map(_read_folder, data["folders"])}
    return HomeRecords(0, folders, dict(data["kept"]), data["has_folders"])


HOMES = Series("homes", HomeRecords(), _dump, _load)
