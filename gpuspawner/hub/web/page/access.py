"""What the hub's scopes let a viewer see and do."""

from typing import Any

SEE = "read:users:activity"
STOP = "delete:servers"
MANAGE = "admin:servers"  # unfiltered, since a move passes other people, and problems name anyone
OPEN = "access:servers"


def may_give_homes(handler: Any) -> bool:
    """Whoever can give a home can give it to themselves, so they must be free to open anyone's files."""
    return bool(handler.has_scope(MANAGE) and handler.has_scope(OPEN))


def sees_others(handler: Any) -> bool:
    if handler.has_scope(SEE):
        return True
    filters = handler.parsed_scopes.get(SEE, {})
    own = handler.current_user.name if handler.current_user.kind == "user" else None
    return bool(filters.get("group") or set(filters.get("user", ())) - {own})


def may_stop(handler: Any, user: str, server: str | None) -> bool:
    """The hub's own rule for stopping a server; None is a job. It does not say whether the user exists."""
    target = f"user={user}" if server is None else f"server={user}/{server}"
    return bool(handler.has_scope(STOP) or handler.has_scope(f"{STOP}!{target}"))
