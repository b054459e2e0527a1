"""What the pending page shows."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from urllib.parse import quote

from jupyterhub.utils import url_path_join

from ...controller.queue_reports import QueueReports
from ...controller.tasks import wait_for
from ...diagnostics.scale_up import in_order
from ...lifecycle.workload import Phase
from ...messages.terms import terms_text
from ...model.cluster.failures import event_text
from ...model.scheduling import Json
from ..servers.driver import ServerDriver
from ..state import Spawner
from .form import templates

Source = Callable[[], AsyncIterator[Json]]

_REFRESH_SECONDS = 30
_TOLD_AS_STAGES = ("FailedScheduling", "Nominated", "TriggeredScaleUp")


async def events(
    spawner: Spawner, driver: ServerDriver, queue: QueueReports, kubespawners: Source
) -> AsyncGenerator[Json, None]:
    """The place in line, then the pod's events, and round again if the pod loses its GPU."""
    last, shown = None, None
    told: set[str] = set()  # a new node's stages, and the uids of Kubernetes's events
    while not driver.workload.is_ending:
        changed = driver.changed  # taken first, so that nothing is missed while an event is sent
        uid = driver.workload.pod_uid if driver.workload.phase is not Phase.WITHDRAWING else None
        new_node = driver.follower.new_node if uid and driver.follower else None
        for stage in [stage for stage in (new_node.stages if new_node else ()) if stage not in told]:
            told.add(stage)
            yield {"progress": 5, "message": stage}
        if report := driver.place and queue.report(driver.place):
            if (event := _waiting(spawner, report.lines))["message"] != last:
                last = event["message"]
                yield event
        elif uid and uid != shown and not (new_node and not new_node.has_arrived):
            shown = uid
            async for event in _pod_events(spawner, driver, kubespawners, told):
                if event["message"] and event["message"] != last:
                    last = event["message"]
                    yield event
            continue
        elif driver.workload.has_run:
            return
        await wait_for(changed, _REFRESH_SECONDS)


async def _pod_events(
    spawner: Spawner, driver: ServerDriver, kubespawners: Source, told: set[str]
) -> AsyncIterator[Json]:
    builder, uid, assignment = driver.builder, driver.workload.pod_uid, driver.workload.assignment
    reserved = assignment.type and f"Reserved {assignment.count} x {assignment.type.name}."
    calendar, policy = driver.admission.allocator.calendars.calendar, driver.admission.policy
    terms = reserved and terms_text(assignment.terms, spawner.user.name, assignment.node, calendar, policy)
    about_homes = builder.home and builder.home.note, builder.homes.folder_note, *builder.gift_notes
    for note in (*about_homes, reserved, terms):
        yield {"progress": 10, "message": note}
    sent = read = 0  # of the pod's events: by KubeSpawner, and by us
    async for event in kubespawners():
        if driver.workload.pod_uid != uid or driver.workload.stop:
            return
        if "raw_event" not in event:
            yield event
            continue
        if (sent := sent + 1) <= read and event["raw_event"]["metadata"]["uid"] in told:
            continue  # reading them sorts every event in the namespace
        # KubeSpawner goes by position, and so skips an event that is sorted before one it has sent.
        read = len(events := in_order(spawner.events))
        for raw in events:
            is_told = raw["metadata"]["uid"] in told or (
                assignment.pool and raw.get("reason") in _TOLD_AS_STAGES
            )
            if not is_told and raw["involvedObject"].get("uid") in (None, uid):
                told.add(raw["metadata"]["uid"])
                yield {
                    **event,
                    "raw_event": raw,
                    "message": event_text(raw.get("reason", ""), raw.get("message", "")),
                }


def _waiting(spawner: Spawner, lines: list[str]) -> Json:
    server = f"servers/{quote(spawner.name, safe='')}" if spawner.name else "server"
    base = spawner.hub.base_url
    html = templates.get_template("waiting.html").render(
        lines=lines,
        server_url=url_path_join(base, "api/users", spawner.user.escaped_name, server),
        home_url=url_path_join(base, "home"),
    )
    return {"progress": 5, "message": " ".join(lines), "html_message": html}
