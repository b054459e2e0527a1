"""Gives a tab that has outlived its server a login cookie for the next one."""

from jupyter_server.base.handlers import APIHandler
from tornado.web import HTTPError, authenticated


class LoginHandler(APIHandler):
    """Websockets and plain links send only the cookie, which the last server signed with its own secret."""

    _track_activity = False

    @authenticated
    def post(self) -> None:
        # JupyterHub's extension keeps it in the first place, and its older subclass of the app in the second.
        auth = getattr(self.identity_provider, "hub_auth", None) or self.settings.get("hub_auth")
        token = auth and auth.get_token(self, in_cookie=False)
        if not auth or not token or not getattr(self, "_token_authenticated", False):
            raise HTTPError(400, "Send a token from the hub in the Authorization header.")
        auth.set_cookie(self, token)  # which renews the XSRF cookie too
        self.set_status(204)
        self.finish()
