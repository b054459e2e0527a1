"""Ask a running hub about its users and its keeper, for the checks that need them."""

import os
from collections.abc import Callable
from typing import TypeVar

from gpuspawner_client.hub_api import HubApi, HubError

from ..diagnostics.evidence import Keeper, User
from ..diagnostics.findings import NotChecked
from ..model.annotations import parse_time

T = TypeVar("T")


def _ask_hub(ask: Callable[[HubApi], T | NotChecked]) -> T | NotChecked:
    if not (os.environ.get("JUPYTERHUB_API_URL") and os.environ.get("JUPYTERHUB_API_TOKEN")):
        return NotChecked(
            "Only the hub knows its users and its keeper; set JUPYTERHUB_API_URL and JUPYTERHUB_API_TOKEN."
        )
    try:
        return ask(HubApi())
    except HubError as error:
        return NotChecked(str(error))
    except (KeyError, TypeError):
        return NotChecked("JUPYTERHUB_API_URL does not answer as a hub's API does.")


def _users(api: HubApi) -> list[User] | NotChecked:
    # A token that sees only some users would make orphans of all the others' servers.
    if not {"list:users", "read:users", "read:servers"} <= set(api.json("GET", "user")["scopes"]):
        return NotChecked("JUPYTERHUB_API_TOKEN needs the scopes list:users, read:users and read:servers.")
    users: dict[str, User] = {}
    while page := [
        u for u in api.json("GET", "users", {"offset": str(len(users))}) if u["name"] not in users
    ]:
        for user in page:
            users[user["name"]] = User(user["name"], parse_time(user["created"]), frozenset(user["servers"]))
    return list(users.values())


def hub_users() -> list[User] | NotChecked:
    return _ask_hub(_users)


def hub_keeper() -> Keeper | NotChecked:
    return _ask_hub(lambda api: Keeper(api.json("GET", "gpu/keeper")["problem"]))
