"""Keep a user's open tabs logged in while their server is paused.

A tab's token belongs to the server's OAuth client, which the hub deletes at each stop. Only a reload gets
another, and that would lose the tab's unsaved edits. So the owner's tokens wait with the hub's own client.
They keep their expiry and their session, which a logout ends.
"""

from jupyterhub import orm, scopes

from ..state import Spawner


def _note(spawner: Spawner) -> str:
    return f"Open tab of the paused server {spawner.user.server_url(spawner.name)}"


def park(spawner: Spawner) -> None:
    client, user = spawner.orm_spawner.oauth_client, spawner.user.orm_user
    hubs_own = spawner.user.db.query(orm.OAuthClient).filter_by(identifier="jupyterhub").one()
    for token in [token for token in client.access_tokens if token.user is user] if client else ():
        # Some of a token's scopes follow from its client.
        granted = scopes.expand_scopes(token.scopes, user, client) | scopes.access_scopes(client)
        token.scopes, token.note, token.oauth_client = sorted(granted), _note(spawner), hubs_own


def bring_back(spawner: Spawner) -> None:
    """Once the server runs again, so that its next plain stop ends them as usual."""
    for token in spawner.user.db.query(orm.APIToken).filter_by(user_id=spawner.user.id, note=_note(spawner)):
        if token.session_id:  # which no token that a user makes by hand has
            token.note, token.oauth_client = "", spawner.orm_spawner.oauth_client
