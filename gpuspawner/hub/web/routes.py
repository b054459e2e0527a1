"""Every route that gpuspawner adds to the hub."""

from typing import Any

from . import api, homes, job_exec, jobs, pausing
from .bookings import routes as bookings
from .page import routes as page


def routes() -> list[tuple[Any, ...]]:
    parts = api, jobs, job_exec, bookings, pausing, homes, page
    return [route for part in parts for route in part.routes()]
