"""The terms that a card of the form shows, each for the choices that lead to it."""

from collections import defaultdict
from typing import NamedTuple

from ...model.scheduling import Json
from ...model.wording import listing


class Shown(NamedTuple):
    text: str
    borrowed: bool
    when: str = ""  # names the choices, as in "With 2 or 4 GPUs"
    menu: int = 0  # which of the card's menus has them
    places: tuple[int, ...] = ()  # and where; both count from 1, as CSS does


def terms_shown(card: Json) -> list[Shown]:
    if not card["available"]:
        return []
    # In the order in which the form draws them.
    menus = [
        *([(card["counts"], "gpus")] if len(card["counts"]) > 1 else []),
        *([(card["sizes"], "name")] if card["sizes"] else []),
        *([(card["images"], "display_name")] if len(card["images"]) + bool(card["typed_image"]) > 1 else []),
        *((option["choices"], "display_name") for option in card["options"] if option["choices"]),
    ]
    found = [one for menu, (items, key) in enumerate(menus, 1) for one in _by_choice(menu, items, key)]
    return found or ([Shown(card["terms"], card["borrowed"])] if card["terms"] else [])


def _by_choice(menu: int, items: list[Json], key: str) -> list[Shown]:
    """Nothing, if the terms do not depend on this menu."""
    places = defaultdict(list)
    for place, item in enumerate(items, 1):
        if item["available"]:
            places[item["terms"], item["borrowed"]].append(place)
    found = []
    for (text, borrowed), its in places.items():
        if text and len(places) > 1:
            names = listing([str(items[place - 1][key]) for place in its], "or")
            unit = "" if key != "gpus" else " GPU" if names == "1" else " GPUs"
            found.append(Shown(text, borrowed, f"With {names}{unit}", menu, tuple(its)))
    return found
