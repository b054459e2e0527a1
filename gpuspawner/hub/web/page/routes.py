"""The page's own routes."""

from pathlib import Path
from typing import Any

from jupyterhub.handlers.base import BaseHandler
from tornado.web import HTTPError, StaticFileHandler, authenticated

from ....model.calendar.orders import MAX_NAME
from ...wiring import current_services
from .access import MANAGE, SEE, sees_others
from .actions import ActionsHandler
from .cluster import ClusterHandler
from .incidents import FailedGpuHandler, LostNodeHandler
from .journal import MAX_REASON
from .mine import MineHandler
from .sharing import SharedAnswer


class PageHandler(BaseHandler):
    @authenticated
    async def get(self, view: str | None = None) -> None:
        oversees = sees_others(self)
        tabs = {"cluster": "Cluster"} if oversees else {}
        services = current_services()
        has_jobs = view == "jobs" or (
            services and services.admission.jobs_are_on
        )  # if they are off, its view says so
        tabs |= {"mine": "Yours"} | ({"jobs": "Jobs"} if has_jobs else {})
        tabs |= {"calendar": "Calendar", "usage": "Usage"} | ({"homes": "Homes"} if oversees else {})
        if view in ("cluster", "homes") and not oversees:
            raise HTTPError(403, f"This page needs the {SEE} scope for other users; ask your administrator.")
        viewer = {
            "name": self.current_user.name,
            "oversees": oversees,
            "seesAll": self.has_scope(SEE),
            "leads": [] if self.has_scope(SEE) else sorted(self.parsed_scopes.get(SEE, {}).get("group", ())),
            "timezone": str(services.admission.policy.timezone) if services else "UTC",
            "manages": self.has_scope(MANAGE),
            "hasPreemptible": bool(services and services.admission.policy.preemption.over_limit),
            "pauses": bool(services and services.admission.policy.pause.enabled),
            "maxName": MAX_NAME,
            "maxReason": MAX_REASON,
        }
        html = await self.render_template(
            "gpuspawner/gpu.html",
            gpu_tabs=tabs,
            gpu_view=view or next(iter(tabs)),
            gpu_viewer=viewer,
            no_spawner_check=True,
        )
        self.finish(html)


class AssetHandler(StaticFileHandler):
    def set_extra_headers(self, path: str) -> None:
        # Modules import each other by plain names, so browsers must ask whether each has changed.
        self.set_header("Cache-Control", "no-cache")


def routes() -> list[tuple[Any, ...]]:
    return [
        ("/gpu(?:/(cluster|mine|jobs|calendar|usage|homes))?/?", PageHandler),
        (r"/gpu/static/([a-z]+\.(?:js|css))", AssetHandler, {"path": str(Path(__file__).parent / "static")}),
        ("/api/gpu/mine", MineHandler),
        ("/api/gpu/cluster", ClusterHandler, {"shared": SharedAnswer()}),
        ("/api/gpu/actions", ActionsHandler),
        ("/api/gpu/lost-nodes/([^/]+)", LostNodeHandler),
        ("/api/gpu/failed-gpus/([^/]+)", FailedGpuHandler),
    ]
