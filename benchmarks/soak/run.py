"""One soak: operations and faults, then a drain, then every GPU taken once more, then the checks."""

import asyncio
import itertools
import json
import logging
import random
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction

import aiohttp

from gpuspawner.sandbox.api import Api
from tests.support.cluster import SharedCluster
from tests.support.hubs import Hubs, RunningHub
from tests.support.kernels import Notebook

from . import checks, devices, guarantees, pipelines, preemptions, rules
from .admins import Admins
from .faults import LEDGER, Faults
from .hardware import Hardware
from .history import Entry, History
from .lab import FILLER, PAUSER, Lab
from .observer import Observer
from .pauser import Pauser
from .regulars import Regulars
from .users import HubAway, Users, size_of

_ADMINS_SHARE = 0.12
_AUTOSCALER_SECONDS = 2  # between its cycles, each of which lists every pod
_STALL_SECONDS = 120  # longer than the hub keeps room for a pod whose creation was cut off

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    seed: int
    operations: int
    users: int = 200
    minutes: float = 120  # no operation begins after this long
    rate: float = 13  # operations a second, at most
    at_once: int = 32  # of the crowd's operations
    fault_every: int = 100  # operations; 0 for no faults
    kill_every: int = 150  # operations between the kills that are aimed at a preemption; 0 for none
    loss_every: int = 30  # operations between the deletions of a pod whose job has retries; 0 for none
    grace: int = Lab.grace
    longest_fault: float = 70  # KubeSpawner's own watch gives up after about 50 s
    longest_job: float = 10
    ledger_slack: float = 0
    has_kernel: bool = True  # one user has a real JupyterLab
    config: str = ""


@dataclass(frozen=True)
class Result:
    history: History
    operations: Counter[str]
    faults: Counter[str]
    findings: dict[str, list[str]]  # by check
    taken: Counter[str]  # by what allowed it
    owed: list[float]  # how long each request within a guarantee or a reservation waited


def soak(cluster: SharedCluster, start_hub: Hubs, plan: Plan, history: History) -> Result:
    """The `history` is filled as it goes, so the caller has it even if the run breaks off."""
    lab = Lab(plan.users, "ReadWriteOnce" if plan.seed % 2 else "ReadWriteMany", plan.grace)
    with ExitStack() as stack:
        provisioner = stack.enter_context(cluster.provisioner())
        provisioner.period = _AUTOSCALER_SECONDS
        cluster.run(provisioner.add(lab.pool()))
        cluster.set_nodes(lab.nodes())
        cluster.set_devices(lab.slices())
        stack.callback(cluster.set_devices, [])
        stack.callback(cluster.start_api_server)
        hub = start_hub(lab.policy(), lab.config() + plan.config)
        return asyncio.run(_soak(cluster, hub, lab, plan, history))


async def _soak(cluster: SharedCluster, hub: RunningHub, lab: Lab, plan: Plan, history: History) -> Result:
    api = Api(cluster.url, cluster.credentials)
    session = aiohttp.ClientSession(
        # Past the proxy, which leaves a stream open when the hub dies.
        json.loads((hub.folder / "settings.json").read_text())["hub_url"],
        headers={"Authorization": f"Bearer {hub.token('admin')}"},  # a configured one is slow to check
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=120),
    )
    exporter, observer = aiohttp.ClientSession(f"{hub.exporter}/"), Observer(api, hub.namespace, history)
    users = Users(session, history, plan.longest_job)
    hardware = Hardware(api, hub.namespace, exporter, users, lab, history)
    faults, admins = Faults(cluster, hub, api, lab, history, hardware), Admins(users, lab, history)
    regulars = Regulars(users, admins, exporter, lab, history)
    try:
        async with session, exporter, asyncio.TaskGroup() as background:
            tasks = [
                background.create_task(work)
                for work in (
                    observer.run(),
                    faults.keep_hub_up(),
                    users.read_the_queue(),
                    users.follow_jobs(),
                    regulars.keep_gpus_busy(),
                )
            ]
            await _enrol(users, lab)
            async with asyncio.TaskGroup() as people:
                people.create_task(regulars.run(random.Random(f"{plan.seed} regulars")))
                if plan.has_kernel:
                    notebook = Notebook(f"{hub.url}/user/{PAUSER}", hub.token(PAUSER))
                    pauser = Pauser(users, admins, notebook, history)
                    people.create_task(pauser.run(random.Random(f"{plan.seed} pauser")))
                await _operate(users, admins, faults, lab, plan)
            await admins.cancel_all()
            await _drain(users, history)
            await _fill(users, history, lab)
            await _note_what_is_left(observer, history)
            await _read_ledger(users, hub, history)
            for task in tasks:
                task.cancel()
    finally:
        await api.close()
    owed = list(guarantees.waits_owed(history, lab))
    findings = {
        "limits": checks.limits_passed(history, lab.limits()),
        "homes": checks.strangers(history),
        "leaks": checks.leaks(history),
        "waiters": checks.lost_waiters(history),
        "running work": checks.harmed_work(history),
        "guarantees": guarantees.missed(owed, lab),
        "promises": preemptions.broken_promises(history, lab),
        "turns": preemptions.taking_turns(history, lab),
        "jobs": preemptions.mishandled_jobs(history),
        "dependencies": pipelines.early_starts(history),
        "sweeps": pipelines.throttles_passed(history),
        "retries": pipelines.missed_retries(history),
        "gangs": pipelines.partial_gangs(history),
        "maintenance": preemptions.started_in_maintenance(history),
        "models": devices.wrong_models(history),
        "shares": devices.overfilled_cards(history, lab),
        "pool": devices.ceiling_passed(history, lab),
        "failed cards": devices.failures_ignored(history),
        "idle rules": rules.idle_errors(history, lab),
        "budgets": rules.budget_errors(history, lab),
        "prices": rules.wrong_costs(history),
        "variables": rules.lost_variables(history),
        "ledger": checks.ledger_errors(history, plan.ledger_slack),
        "hub": ["The hub exited by itself."] * faults.hub_exits + users.complaints,
    }
    found = {name: list(sentences) for name, sentences in findings.items()}
    return Result(
        history,
        users.done,
        faults.done,
        found,
        preemptions.kinds_taken(history, lab),
        [seconds for _, seconds in owed],
    )


async def _enrol(users: Users, lab: Lab) -> None:
    await users.call("POST", "users", {"usernames": [*lab.groups, FILLER]})
    for group, members in lab.members().items():
        await users.call("POST", f"groups/{group}", {"users": sorted(members)})


async def _operate(users: Users, admins: Admins, faults: Faults, lab: Lab, plan: Plan) -> None:
    chance, names, room = random.Random(plan.seed), list(lab.crowd), asyncio.Semaphore(plan.at_once)
    kinds, phases = _in_rounds(list(faults.kinds), chance), itertools.cycle(preemptions.PHASES)

    def own_chance() -> random.Random:
        """So that what one operation draws does not depend on when the others run."""
        return random.Random(chance.random())

    deadline = time.monotonic() + 60 * plan.minutes
    async with asyncio.TaskGroup() as tasks:
        for number in range(1, plan.operations + 1):
            await room.acquire()
            if time.monotonic() > deadline:
                break
            if chance.random() < _ADMINS_SHARE:
                tasks.create_task(admins.operate(chance.choice(names), own_chance()))
                room.release()  # it mostly waits for its time to come
            else:
                operation = tasks.create_task(users.operate(chance.choice(names), own_chance()))
                operation.add_done_callback(lambda _: room.release())
            if plan.fault_every and number % plan.fault_every == 0 and number < plan.operations:
                kind, seconds = next(kinds), plan.longest_fault * (0.02 + 0.98 * chance.random() ** 4)
                log.info("After %d operations: %s (%.0f s)", number, kind, seconds)
                tasks.create_task(faults.strike(kind, own_chance(), seconds))
            if plan.loss_every and number % plan.loss_every == 0:
                tasks.create_task(faults.delete_a_jobs_pod(random.Random(f"{plan.seed} {number}")))
            if plan.kill_every and number % plan.kill_every == plan.kill_every // 2:
                tasks.create_task(faults.kill_hub_in(next(phases), own_chance()))
            await asyncio.sleep(chance.expovariate(plan.rate))
        admins.closing.set()


def _in_rounds(kinds: list[str], chance: random.Random) -> Iterator[str]:
    """Every kind once, before any comes again."""
    return itertools.chain.from_iterable(chance.sample(kinds, len(kinds)) for _ in itertools.count())


async def _drain(users: Users, history: History) -> None:
    """Nobody cancels any more. Each server is stopped once it is ready, so every waiter's turn must come."""
    log.info("Draining %d servers and %d jobs", len(users.servers), len(users.open_jobs()))
    left, moved = 0, time.monotonic()
    while count := len(users.servers) + len(users.open_jobs()):
        if count != left:
            left, moved = count, time.monotonic()
        elif time.monotonic() - moved > _STALL_SECONDS:
            break
        due = [slot for slot in list(users.servers) if await users.state(slot) in ("ready", "gone")]
        await asyncio.gather(*map(users.stop, due))
        for ask in users.open_jobs():
            await users.end_job(ask, cancel=False)
        await asyncio.sleep(0.3 + count / 200)
    await asyncio.gather(*(users.stop(slot, gives_up=True) for slot in list(users.servers)))
    await _until(lambda: not _held(history), checks.LEAK_SECONDS)


async def _fill(users: Users, history: History, lab: Lab) -> None:
    """An assumption that was never given back shows in no pod, only in a GPU that cannot be had."""
    cards = sum(size_of(options)["cards"] for options in lab.fill())
    log.info("Asking for all %s GPUs", cards)
    slots = {(FILLER, f"s{n}"): options for n, options in enumerate(lab.fill())}
    await asyncio.gather(*(users.spawn(slot, options) for slot, options in slots.items()))
    await _until(lambda: _held(history, running=True) >= cards, _STALL_SECONDS)
    history.unfilled = max(Fraction(), cards - _held(history, running=True))
    await asyncio.gather(*map(users.stop, list(users.servers)))
    await _until(lambda: not _held(history), checks.LEAK_SECONDS)


async def _note_what_is_left(observer: Observer, history: History) -> None:
    deadline = time.monotonic() + checks.LEAK_SECONDS
    while (left := await observer.left_behind()) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    history.left_behind = left


def _held(history: History, running: bool = False) -> Fraction:
    live = (pod for pod in history.pods.values() if pod.ended is None and (pod.ran or not running))
    return sum((pod.cards for pod in live), Fraction())


async def _until(condition: Callable[[], bool], timeout: float) -> None:
    """Gives up quietly: the checks say what is wrong."""
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.1)


async def _read_ledger(users: Users, hub: RunningHub, history: History) -> None:
    """From its file, which names each lease's pod. A report is given only once all is written."""
    deadline = time.monotonic() + _STALL_SECONDS
    while (answer := await users.call("GET", "gpu/usage?by=user"))[0] != 200:
        if time.monotonic() > deadline:
            raise HubAway("The hub gives no usage report, although its ledger is no longer locked.")
        await asyncio.sleep(0.5)
    history.costs = {row["user"]: row["cost"] for row in answer[1]["rows"]}
    with closing(sqlite3.connect(hub.folder / LEDGER, 60)) as ledger:
        rows = ledger.execute('SELECT id, user, cards, start, "end", reason FROM gpuspawner_leases')
        history.ledger = {uid: Entry(*values) for uid, *values in rows}
