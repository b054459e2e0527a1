"""Keep a user's open tabs logged in while their server is paused, or let them learn why it was stopped.

A tab's token belongs to the server's OAuth client, which the hub deletes at each stop. Only a reload gets
another, and that would lose the tab's unsaved edits. So the owner's tokens wait with the hub's own client.
They keep their expiry and their session, which a logout ends.
"""

from jupyterhub import orm, scopes

from ..state import Spawner


def _note(spawner: Spawner) -> str:
    return f"Open tab of the paused server {spawner.user.server_url(spawner.name)}"


def _stopped_note(spawner: Spawner) -> str:
    return f"Open tab of the stopped server {spawner.name or '(default)'}"


def _of_tabs(spawner: Spawner) -> list[orm.APIToken]:
    client, user = spawner.orm_spawner.oauth_client, spawner.user.orm_user
    return [token for token in client.access_tokens if token.user is user] if client else []


def _hubs_own(spawner: Spawner) -> orm.OAuthClient:
    return spawner.user.db.query(orm.OAuthClient).filter_by(identifier="jupyterhub").one()


def park(spawner: Spawner) -> None:
    """Move the tabs' tokens to the hub's own client, so that they outlast the stop."""
    client, user = spawner.orm_spawner.oauth_client, spawner.user.orm_user
    for token in _of_tabs(spawner):
        # Some of a token's scopes follow from its client.
        granted = scopes.expand_scopes(token.scopes, user, client) | scopes.access_scopes(client)
        token.scopes, token.note, token.oauth_client = sorted(granted), _note(spawner), _hubs_own(spawner)


def restrict(spawner: Spawner) -> None:
    """Keep the tabs' tokens through a stop with nothing saved, but only to read the server's state."""
    for token in _of_tabs(spawner):
        token.scopes = [f"read:servers!server={spawner.user.name}/{spawner.name}"]
        token.note, token.oauth_client = _stopped_note(spawner), _hubs_own(spawner)
    spawner.user.db.commit()


def end_restricted(spawner: Spawner) -> None:
    """Delete the restricted tokens before a start, as a server would refuse them and not ask again."""
    db = spawner.user.db
    for token in db.query(orm.APIToken).filter_by(user_id=spawner.user.id, note=_stopped_note(spawner)):
        if token.session_id:
            db.delete(token)


def bring_back(spawner: Spawner) -> None:
    """Give the parked tokens back to the running server, so that its next plain stop ends them."""
    for token in spawner.user.db.query(orm.APIToken).filter_by(user_id=spawner.user.id, note=_note(spawner)):
        if token.session_id:  # which no token that a user makes by hand has
            token.note, token.oauth_client = "", spawner.orm_spawner.oauth_client
