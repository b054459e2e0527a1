"""Keep the client's Secret in each namespace that gets pods, and remove the ones that no pod uses."""

import asyncio
import logging
import time
from collections.abc import Callable

from ...kube.api import NETWORK_ERRORS, Api, ApiError, path_of
from ...model.scheduling import Json
from .bundle import Bundle, pack
from .manifests import MADE_BY, USES, add_client, hub_label, secret, secret_name

# After this long a pod goes ahead. Its kubelet fills the folder in once the Secret is there.
_PATIENCE_SECONDS = 3
_TRUST_SECONDS = 60  # for which a Secret that was seen is taken to be there still


class ClientSupply:
    """Adds the client to a hub's pods. It checks the Secret as pods start, and has no task of its own."""

    def __init__(
        self, api: Api, hub: str, log: logging.Logger, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api, self._hub, self._log, self._clock = api, hub, log, clock
        self._packing: asyncio.Future[Bundle] | None = None
        self.problem: str | None = None  # for admins: what the latest check met
        # By namespace
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._trusted_until: dict[str, float] = {}

    async def deliver(self, pod: Json, namespace: str, keep_packages: bool = False) -> None:
        """Add the client to a pod's manifest. No failure here keeps the pod from starting."""
        self._packing = self._packing or asyncio.ensure_future(asyncio.to_thread(pack))
        try:
            bundle = await asyncio.shield(self._packing)
        except (OSError, ImportError) as error:
            self._report(f"The hub cannot read its own copy ({error}); install gpuspawner again")
            return
        add_client(pod, bundle, self._hub, keep_packages)
        if self._clock() < self._trusted_until.get(namespace, float("-inf")):
            return
        if namespace not in self._checks:  # all who start at once share one
            self._checks[namespace] = asyncio.create_task(self._check(bundle, namespace))
        await asyncio.wait([self._checks[namespace]], timeout=_PATIENCE_SECONDS)

    async def _check(self, bundle: Bundle, namespace: str) -> None:
        path, name = path_of("secrets", namespace), secret_name(bundle, self._hub)
        try:
            pages = self._api.pages(path, size=5, labels=f"{MADE_BY}={hub_label(self._hub)}")
            names = {item["metadata"]["name"] async for page in pages for item in page}
            for old in names - {name}:  # first, as they may be what fills a quota
                await self._remove_if_unused(namespace, old)
            if name not in names:
                await self._create(path, secret(bundle, self._hub))
        except ApiError as error:
            advice = "let it list, create and delete Secrets there, or set GPUSpawner.deliver_client = False"
            cause = f"The hub cannot make its Secret in {namespace} ({error.message})"
            self._report(f"{cause}; {advice if error.status < 500 else 'it will try again'}")
        except NETWORK_ERRORS as error:
            self._log.warning("Cannot check the Secret %s in %s: %r", name, namespace, error)
        else:
            self._trusted_until[namespace] = self._clock() + _TRUST_SECONDS
            self.problem = None
        finally:
            del self._checks[namespace]

    async def _create(self, path: str, manifest: Json) -> None:
        try:
            await self._api.call("POST", path, body=manifest)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise

    async def _remove_if_unused(self, namespace: str, name: str) -> None:
        try:
            async for page in self._api.pages(path_of("pods", namespace), size=1, labels=f"{USES}={name}"):
                if page.items:
                    return
            await self._api.call("DELETE", path_of("secrets", namespace, name))
        except ApiError as error:
            self._log.warning("Cannot remove the old Secret %s in %s: %s", name, namespace, error.message)

    def _report(self, cause: str) -> None:
        sentence = f"New servers lack the gpuspawner command and JupyterLab's stop warnings. {cause}."
        if self.problem != sentence:
            self._log.warning("%s", sentence)
        self.problem = sentence
