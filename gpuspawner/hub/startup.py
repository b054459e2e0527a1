"""Start reading the cluster when the hub starts, and log what its admin should know.

JupyterHub gives spawners no start-up hook, and makes the first one only when a user arrives.
"""

import asyncio
from collections import defaultdict
from functools import partial

from jupyterhub.app import JupyterHub
from sqlalchemy.orm import Session

from ..controller.notices import warn_once
from ..messages.reasons import sentence
from ..model.annotations import Owner
from ..pacing import paced
from ..scheduler.admission.availability import unusable_because
from ..scheduler.admission.pools import pool_warnings
from ..scheduler.quota import Person
from ..scheduler.request import Request
from .accounts import orphans
from .compat import until_the_hub_is_up
from .pods.catalogue import Catalogue
from .pods.drafts import as_list
from .spawner import GPUSpawner
from .views.problems import orphan_text

_POLICY_SECONDS = 1
_ORPHAN_TICKS = 60
_running: set["asyncio.Task[None]"] = set()


def start_with_hub() -> None:
    """Does nothing unless a hub is loading its configuration."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return
    if JupyterHub.initialized() and not _running:
        _running.add(loop.create_task(_start()))


async def _start() -> None:
    app = await until_the_hub_is_up()
    if not issubclass(app.spawner_class, GPUSpawner):
        return
    try:
        spawner = app.spawner_class.without_user(app)
    except Exception as error:
        app.log.warning(
            "gpuspawner will start with the first user, as it cannot start without one: %r", error
        )
        return
    spawner.services.tasks.keep_running("check the GPU policy", partial(_keep_checking, spawner, app.db))


async def _keep_checking(spawner: GPUSpawner, db: Session) -> None:
    admission, reported, tick = spawner.services.admission, None, 0
    while True:
        await admission.source.refresh()
        if await admission.view.settled(_POLICY_SECONDS):
            if admission.policy is not reported:
                reported = admission.policy
                await _report_unusable(spawner)
            for orphan in () if tick % _ORPHAN_TICKS else orphans(db, admission):
                warn_once(spawner.log, orphan_text(*orphan))
            tick += 1
        await asyncio.sleep(_POLICY_SECONDS)


async def _report_unusable(spawner: GPUSpawner) -> None:
    admission = spawner.services.admission
    for warning in pool_warnings(admission.policy, admission.inventory):
        spawner.log.warning("%s", sentence(warning))
    # A callable profile_list has an answer only for a real user.
    entries = [] if callable(spawner.profile_list) else as_list(spawner.profile_list)
    by_slug: dict[str, list[Request]] = defaultdict(list)
    catalogue = Catalogue(spawner, spawner.homes, admission, Person(Owner("", "")), entries, [])
    await catalogue.catch_up()
    for request in catalogue.gpu_requests():
        by_slug[request.profile.slug].append(request)
    async for requests in paced(by_slug.values()):
        smallest = min(requests, key=lambda request: request.count)
        if reason := unusable_because(smallest, admission.policy, admission.inventory):
            spawner.log.warning("%s", sentence(reason))
