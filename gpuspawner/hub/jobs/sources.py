"""Have the user's server take the snapshot, and keep the environment, for an order that brings neither."""

import aiohttp
from jupyterhub.user import User
from pydantic import BaseModel, ConfigDict

from gpuspawner_client.protocol import ENVIRONMENT

from ...model.jobs.orders import Order
from ...model.jobs.sources import Source
from ...model.reasons import Reason, Refused
from ...model.wording import one_line
from ..server_calls import call_server

_SECONDS = 25  # within what the client waits for the hub


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: Source | None = None
    problem: str = ""


async def with_source(order: Order, user: User) -> Order:
    """The order as it may be stored: any variable but those of ENVIRONMENT is in the home. Raises Refused."""
    source = order.source or await _ask(order, user)
    if source.id and not order.source:
        return order.model_copy(update={"source": source, "env": {}})
    if others := [name for name in order.env if name not in ENVIRONMENT]:
        raise Refused(Reason("job_env_needs_server", value=others[0], allowed=ENVIRONMENT))
    return order.model_copy(update={"source": source})


async def _ask(order: Order, user: User) -> Source:
    spawner = user.spawners.get(order.server or "")
    if spawner is None or not spawner.ready:
        return Source(live="asked" if order.live else "no server")
    request = order.model_dump(include={"command", "cwd", "env", "each", "live"})
    try:
        answer = await call_server(spawner, "snapshot", request, _SECONDS, _Answer)
    except (aiohttp.ClientError, TimeoutError):
        if not order.live:
            raise Refused(Reason("job_server_silent")) from None
        answer = None
    if answer is None:
        return Source(live="asked" if order.live else "no extension")
    if answer.source is None:
        problem, _, advice = one_line(answer.problem)[:1000].rstrip(".").partition("; ")
        raise Refused(Reason("job_source_refused", problem=problem, advice=advice or "try again"))
    return answer.source
