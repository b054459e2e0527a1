"""The spawn form."""

from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader
from jupyterhub.handlers.base import BaseHandler
from jupyterhub.utils import url_path_join

from ...controller.admission import Admission
from ...controller.problems import Problems
from ...controller.workloads import Workloads
from ...messages.for_admins import for_admin
from ...model.scheduling import Json
from ...scheduler.admission.profiles import InheritedProfile, may_use, title
from ..accounts import is_admins_own
from ..pods.catalogue import Catalogue
from ..pods.spawner import PodSpawner
from .form_content import describe
from .form_terms import terms_shown
from .problems import admin_problems

PROFILES_PATH = "/api/gpu/profiles"

templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters["terms_shown"] = terms_shown
for _name in templates.list_templates():
    templates.get_template(_name)  # compiled now, before the hub has anyone to keep waiting


def render_parts(content: Json) -> str:
    """Everything that a refresh can change."""
    return templates.get_template("parts.html").render(content)


def with_pause_note(form: str, spawner: PodSpawner) -> str:
    """Above any form, the site's own too. Where there is no form, a start simply resumes."""
    paused = None if spawner.active else spawner.pause_marks.paused
    return templates.get_template("paused.html").render(paused=paused) + form if paused and form else form


def _reword_for_admin(content: Json) -> None:
    content["notes"] = [for_admin(note) for note in content["notes"]]
    for card in content["profiles"]:
        choices = (choice for option in card["options"] for choice in option["choices"])
        for verdict in (card, *card["counts"], *card["images"], *choices):
            verdict["reason"] = verdict["reason"] and for_admin(verdict["reason"])


class Form:
    def __init__(self, admission: Admission, workloads: Workloads, problems: Problems, is_live: bool) -> None:
        """A form that `is_live` refreshes itself through the API."""
        self._admission, self._workloads, self._problems, self._is_live = (
            admission,
            workloads,
            problems,
            is_live,
        )

    async def catalogue(self, spawner: PodSpawner) -> Catalogue:
        await self._admission.settled(2)
        catalogue = await Catalogue.of(spawner, spawner.homes, self._admission, spawning=False)
        await catalogue.catch_up()
        return catalogue

    def describe(self, catalogue: Catalogue, viewer: BaseHandler | None, switching: bool = False) -> Json:
        problems = admin_problems(viewer, self._problems, self._admission)
        content = describe(catalogue, self._workloads, switching) | {"problems": problems}
        if is_admins_own(viewer, catalogue.spawner.user):
            _reword_for_admin(content)
        return content

    async def render(self, spawner: PodSpawner) -> str:
        catalogue = await self.catalogue(spawner)
        if spawner.profile_form_template or spawner.additional_profile_form_template_paths:
            entries = [
                profile.entry
                if isinstance(profile, InheritedProfile) and profile.entry
                else {
                    "slug": profile.slug,
                    "display_name": title(profile),
                    "description": profile.description,
                }
                for profile in catalogue.profiles
                if may_use(profile, catalogue.person)
            ]
            return spawner.render_profiles(entries)
        # The handler may be left over from an admin's look at this user, and problems name other users.
        viewer = spawner.handler and spawner.handler.current_user
        own = spawner.handler if viewer is spawner.user else None
        content = self.describe(catalogue, own)
        url = None
        if self._is_live:
            query = urlencode({"user": spawner.user.name, "server": spawner.name, "html": 1})
            url = f"{url_path_join(spawner.hub.base_url, PROFILES_PATH)}?{query}"
        return templates.get_template("form.html").render(content, refresh_url=url)
