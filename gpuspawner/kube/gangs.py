"""The Service and the NetworkPolicy of a job on several nodes. Its Job owns them, and they go with it."""

from ..model.annotations import JOB
from ..model.scheduling import Json
from .api import Api, ApiError, path_of
from .gang_manifests import network_policy, service


async def connect(api: Api, namespace: str, job: Json, dry_run: bool = False) -> None:
    """Safe to repeat. No command starts before the Service is there, so the policy comes first."""
    pages = api.pages(path_of("networkpolicies", namespace), labels=f"!{JOB}")
    others = [policy async for page in pages for policy in page]
    for plural, body in (("networkpolicies", network_policy(job, others)), ("services", service(job))):
        try:
            query = {"dryRun": "All"} if dry_run else {}
            await api.call("POST", path_of(plural, namespace), query=query, body=body)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise


async def try_connecting(api: Api, namespace: str) -> None:
    """Raise what `connect` would, without making anything."""
    metadata = {"name": "gpujob-trial", "uid": "trial", "labels": {JOB: "trial"}}
    template = {"metadata": metadata, "spec": {"subdomain": metadata["name"]}}
    await connect(api, namespace, {"metadata": metadata, "spec": {"template": template}}, dry_run=True)
