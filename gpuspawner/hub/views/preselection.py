"""Which choices the form starts with."""

from typing import Any

from ...model.policy.image_patterns import is_allowed
from ...model.scheduling import Json


def preselect(cards: list[Json], saved: Json, default: str) -> None:
    """What the user had last time, as far as it can still be had."""

    def choose(items: list[Json], key: str, *wanted: Any) -> None:
        able = [item for item in items if item["available"]]
        chosen = next(
            (item for value in wanted for item in able if item[key] == value), next(iter(able), None)
        )
        for item in items:
            item["selected"] = item is chosen

    choose(cards, "slug", saved.get("profile"), default)
    for card in cards:
        mine = saved if card["slug"] == saved.get("profile") else {}
        choose(card["counts"], "gpus", mine.get("gpus"))
        choose(
            card["sizes"],
            "name",
            mine.get("size"),
            *(one["name"] for one in card["sizes"] if not one["waits"]),
        )
        choose(card["images"], "name", mine.get("image"))
        is_listed = any(mine.get("image") in (one["name"], one["display_name"]) for one in card["images"])
        if (
            (typed := card["typed_image"])
            and not is_listed
            and is_allowed(mine.get("image"), typed["patterns"])
        ):
            typed["value"] = mine["image"]
            for image in card["images"]:
                image["selected"] = False
        for option in card["options"]:
            preset = [choice["key"] for choice in option["choices"] if choice["selected"]]
            choose(option["choices"], "key", mine.get(option["name"]), *preset)
