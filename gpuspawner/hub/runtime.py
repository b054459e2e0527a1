"""What all of a hub's spawners share: the policy, the view of the cluster and the allocator."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from ..allocator import Allocator
from ..cluster.api import Api
from ..cluster.view import View
from ..rules.admission import Situation
from ..rules.limits import Person
from ..rules.objects import Key
from ..rules.policy import Policy
from ..rules.stamps import HubIdentity, hub_of_labels
from .policy_source import PolicySource

_by_loop: dict[asyncio.AbstractEventLoop, "Runtime"] = {}


class Runtime:
    def __init__(self, spawner: Any) -> None:
        self.log = spawner.log
        namespace = None if spawner.enable_user_namespaces else spawner.namespace
        self.hub = HubIdentity(spawner.hub_name, hub_of_labels(spawner.common_labels), namespace)
        self.api = Api(spawner.api.api_client)
        self.source = PolicySource(spawner.policy_file, spawner.policy, dir(spawner), self.log)
        self.view = View(self.api, namespace, self.log)
        self.allocator = Allocator(self.view.snapshot, self.hub)
        self.view.on_notebook = self.allocator.saw
        self._said: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    def of(cls, spawner: Any) -> "Runtime":
        """Started by the first spawner that is made, before any hook has changed its settings."""
        loop = asyncio.get_running_loop()
        if loop not in _by_loop:
            _by_loop[loop] = cls(spawner)
            _by_loop[loop].view.start()
        return _by_loop[loop]

    @property
    def policy(self) -> Policy:
        return self.source.policy

    @property
    def doubt(self) -> str | None:
        return self.source.doubt or self.view.doubt

    def situation(self, person: Person, replacing: Key | None) -> Situation:
        return self.allocator.situation(self.policy, self.doubt, person, replacing)

    def warn_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self.log.warning("%s", sentence)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop holds tasks only weakly
        task.add_done_callback(self._tasks.discard)
