"""Tell from Kubernetes' events when a pod ended that has since gone."""

import logging
import time
from collections.abc import Container

from ..model.annotations import job_name, job_of_pod, parse_time
from ..model.usage.records import Record
from .api import NETWORK_ERRORS, Api, ApiError, path_of
from .retries import repeat

# A kubelet reports only that it begins to stop a container. A Job ends once its pods have.
_OF_A_POD = ("Killing",)
_OF_A_JOB = ("Completed", "BackoffLimitExceeded")


async def ended_at(api: Api, log: logging.Logger, record: Record, retry_until: float) -> float:
    """When its pod was last told to stop or its Job ended, whichever is later, or 0 if that is not known."""
    path = path_of("events", record.pod.partition("/")[0])

    async def times(subject: str, reasons: Container[str]) -> list[float]:
        stamps = [
            parse_time(event.get("lastTimestamp"))
            async for page in api.pages(path, fields=f"involvedObject.{subject}")
            for event in page
            if event.get("reason") in reasons
        ]
        return [stamp.timestamp() for stamp in stamps if stamp]

    async def look() -> float:
        killed, job = await times(f"uid={record.id}", _OF_A_POD), job_of_pod(record.pod)
        ends = await times(f"name={job_name(job)}", _OF_A_JOB) if job else []
        # Every attempt's Job has the same name, and the one before may have ended in the second of its start.
        return max([*killed, min((at for at in ends if at > record.start), default=0)])

    def is_worth_repeating(error: BaseException) -> bool:
        return api.is_outage(error) and time.time() < retry_until

    try:
        return await repeat(look, is_worth_repeating, f"read the events of {record.pod}", log)
    except (ApiError, *NETWORK_ERRORS):
        return 0
