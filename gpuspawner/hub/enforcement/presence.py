"""The hub's own `last_activity`, which the idle culler goes by."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from jupyterhub import orm
from jupyterhub.user import UserDict
from sqlalchemy.orm import Session

from ...model.cluster.objects import Key, Pod
from ...model.policy.schema import Idle
from ...model.usage.idleness import Marks
from ...pacing import paced
from ..state import Spawner

# A server that has just started, and its new route, both report activity that is nobody's.
_SETTLING_SECONDS = 60


def server_of(key: Key, pod: Pod, users: UserDict) -> Spawner | None:
    """The running server whose pod this is. A job or an orphan has none."""
    if pod.notebook is None:
        return None
    owner = pod.notebook.owner
    known_as = owner.account.id if owner.account else owner.user
    if known_as not in users:  # the hub's cache, which has everyone whose server runs
        return None
    spawner = users[known_as].spawners.get(owner.server)
    return spawner if spawner and spawner.ready and (spawner.namespace, spawner.pod_name) == key else None


def groups_of(spawner: Spawner, rule: Idle) -> list[str]:
    """The user's groups, which are read from the database only if the rule exempts any."""
    return [group.name for group in spawner.user.groups] if rule.exempt_groups else []


def touch(spawner: Spawner) -> None:
    now = datetime.now(UTC).replace(tzinfo=None)
    spawner.orm_spawner.last_activity = spawner.user.orm_user.last_activity = now


async def note_activity(pods: Sequence[tuple[Key, Pod]], users: UserDict) -> None:
    async for first in paced(range(0, len(pods), 50)):
        for key, pod in pods[first : first + 50]:
            if spawner := server_of(key, pod, users):
                touch(spawner)
        users.db.commit()


def marks_at_start(spawner: Spawner, has_waited: bool) -> Marks:
    if not has_waited:
        return Marks()
    touch(spawner)  # or the culler would count the wait as idle time
    spawner.user.db.commit()  # any request that ends before the hub commits would roll it back
    return Marks(unopened_since=time.time())


def is_unopened(spawner: Spawner, db: Session) -> bool:
    """Whether it came out of the queue, and nobody has logged in to it or used it since."""
    marks = spawner.idle_marks
    if marks.unopened_since is None:
        return False
    since = datetime.fromtimestamp(marks.unopened_since, UTC).replace(tzinfo=None)
    active = spawner.orm_spawner.last_activity
    logins = db.query(orm.APIToken.id).filter(
        orm.APIToken.client_id == spawner.oauth_client_id, orm.APIToken.created >= since
    )
    if (active and (active - since).total_seconds() > _SETTLING_SECONDS) or logins.first():
        marks.unopened_since = None
    return marks.unopened_since is not None
