"""Hand a refusal to JupyterHub so that it reads cleanly and is not taken for a broken hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

import jupyterhub
from tornado.web import HTTPError

from ...controller.metrics import Metrics
from ...messages.for_admins import for_admin
from ...messages.reasons import sentence
from ...model.reasons import Reason, Refused
from ..accounts import is_admins_own
from ..state import Spawner

CODE_HEADER = "X-GPUSpawner-Code"
_LEFT_LINE = ("left_queue", "removed_from_queue", "waited_too_long", "reservation_ended")


class SpawnRefused(HTTPError):
    """A reason as an HTTP error. JupyterHub writes a refused spawn's body, so the code goes in a header."""

    def __init__(
        self, reason: Reason, kind: str = "server", status: int | None = None, to_admin: bool = False
    ) -> None:
        self.refusal, self.headers = reason, {CODE_HEADER: reason.code}
        self.jupyterhub_message = for_admin(sentence(reason, kind)) if to_admin else sentence(reason, kind)
        self.has_left_line = reason.code in _LEFT_LINE
        if self.has_left_line:  # the hub puts "Spawn failed" before any other message
            self.jupyterhub_html_message = escape(self.jupyterhub_message)
        super().__init__(status or reason.status, "%s", self.jupyterhub_message)

    def __str__(self) -> str:
        return self.jupyterhub_message


@contextmanager
def refusing(spawner: Spawner, metrics: Metrics) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        metrics.refused(refused.reason)
        spawner.log.info("Refused %s: %s", spawner.full_name, refused.reason.code)
        if jupyterhub.version_info < (6,):  # later ones do not count a refusal
            spawner.discount_failure()
        raise SpawnRefused(refused.reason, to_admin=is_admins_own(spawner.handler, spawner.user)) from None
