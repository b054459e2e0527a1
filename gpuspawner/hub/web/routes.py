"""Every route that gpuspawner adds to the hub."""

from typing import Any

from . import api, job_exec, jobs, pausing
from .bookings import routes as bookings
from .page import routes as page


def routes() -> list[tuple[Any, ...]]:
    return [route for part in (api, jobs, job_exec, bookings, pausing, page) for route in part.routes()]
