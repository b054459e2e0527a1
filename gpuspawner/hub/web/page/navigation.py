"""Add our templates to the hub's: a link in its navigation, and why a server is not running.

A folder in `template_paths` would not do: the hub takes the first page.html that it finds, so either
the admin's own or ours would be lost. Each of ours extends whichever the hub would have used.
"""

from collections.abc import Callable

from jinja2 import BaseLoader, Environment, PackageLoader
from jinja2.ext import Extension

from ...views.pausing import why_stopped

_PREFIX = "gpuspawner/"
_THEIRS = "gpuspawner/hub-"
_EXTENDED = ("page.html", "home.html", "not_running.html", "spawn_pending.html")


class _Loader(BaseLoader):
    def __init__(self, theirs: BaseLoader) -> None:
        self._theirs, self._ours = theirs, PackageLoader(__package__)

    def get_source(
        self, environment: Environment, template: str
    ) -> tuple[str, str | None, Callable[[], bool] | None]:
        if template.startswith(_THEIRS):
            return self._theirs.get_source(environment, template.removeprefix(_THEIRS))
        if template in _EXTENDED or template.startswith(_PREFIX):
            return self._ours.get_source(environment, template.removeprefix(_PREFIX))
        return self._theirs.get_source(environment, template)


class Navigation(Extension):
    """An extension, since the hub passes Jinja its loader itself."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        assert environment.loader
        environment.loader = _Loader(environment.loader)
        environment.globals["gpu_why_stopped"] = why_stopped
