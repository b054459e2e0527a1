"""What happened in a soak, so that a check which had nothing to judge shows as such."""

from collections import Counter
from collections.abc import Iterator

from .checks import gpu_seconds
from .guarantees import restorations
from .history import BUDGET, IDLE, PAUSED_IDLE, History
from .lab import HAMI, POOL, is_dra, profile_of
from .preemptions import PHASES, phases_at
from .rules import refused_for_budget
from .run import Result


def summary(result: Result, seconds: float) -> Iterator[str]:
    history = result.history
    tallies = {
        "operations": result.operations,
        "faults": result.faults,
        "bookings": Counter(one.kind for one in history.bookings if one.is_certain),
        "leases taken back": result.taken,
    }
    for title, counts in tallies.items():
        yield (f"{counts.total()} {title}: " + ", ".join(f"{kind} {n}" for kind, n in counts.most_common()))
    hit = Counter(phase for kill in history.kills for phase in phases_at(history, kill))
    yield (f"{len(history.kills)} hub kills: " + ", ".join(f"{hit[phase]} with {phase}" for phase in PHASES))
    paused = sorted(ended - began for began, ended in restorations(history)) or [0]
    yield (
        f"Restoring the queue took a median of {paused[len(paused) // 2]:.0f} s, at most {paused[-1]:.0f} s"
    )
    owed = sorted(result.owed) or [0]
    yield (
        f"{len(result.owed)} waits within a guarantee or a reservation: "
        f"median {owed[len(owed) // 2]:.1f} s, longest {owed[-1]:.1f} s, not counting outages"
    )
    waited = [pods for ask, pods in history.answers() if ask.in_line and not ask.job]
    yield (
        f"{seconds:.0f} s, {len(history.pods)} pods, {sum(bool(ask.job) for ask in history.asks)} jobs, "
        f"{len(waited)} servers in line, of which {sum(any(p.ran for p in pods) for pods in waited)} ran"
    )
    jobs = [(ask, pods) for ask, pods in history.answers() if ask.job and any(pod.ran for pod in pods)]
    kinds = {
        "runs of sweeps": sum(bool(ask.sweep) for ask, _ in jobs),
        "dependents": sum(bool(ask.after or ask.after_any) for ask, _ in jobs),
        "retried": sum(any(map(history.was_struck, pods[:-1])) for _, pods in jobs),
        "on several nodes": sum(ask.nodes > 1 for ask, _ in jobs),
        "without GPUs": sum(not ask.cards for ask, _ in jobs),
    }
    yield (f"{len(jobs)} jobs ran: " + ", ".join(f"{n} {kind}" for kind, n in kinds.items()))
    yield from _sources(history)
    yield from _rules(history)
    recorded, observed = gpu_seconds(history)
    yield (
        f"{len(history.ledger)} leases: {recorded:.0f} GPU-seconds in the ledger, {observed:.0f} observed "
        f"({(recorded - observed) / (observed or 1):+.2%})"
    )
    for check, found in result.findings.items():
        yield (f"{check}: {f'{len(found)} FAILED' if found else 'ok'}")
        for sentence in found[:20]:
            yield (f"  {sentence}")


def _sources(history: History) -> Iterator[str]:
    ran = [pod for pod in history.pods.values() if pod.ran and pod.cards]
    claimed = [pod for pod in ran if is_dra(pod.node)]
    shared = [pod for pod in ran if profile_of(pod.node) == HAMI]
    pooled = [pod for pod in ran if profile_of(pod.node) == POOL]
    yield f"DRA: {len(claimed)} pods ran, {sum(pod.rank is not None for pod in claimed)} of them in gangs"
    yield f"HAMi: {len(shared)} pods ran, {sum(pod.cards < 1 for pod in shared)} of them on shares"
    yield f"Pool: {len(pooled)} pods ran, on {len({pod.node for pod in pooled})} nodes that it launched"
    listed = [card for card in history.failed_cards if card.listed]
    yield f"{len(history.failed_cards)} cards failed, and the hub listed {len(listed)}"


def _rules(history: History) -> Iterator[str]:
    ends = Counter(map(history.reason_of, history.pods.values()))
    refusals = sum(map(refused_for_budget, history.asks))
    yield f"Idle rules: {ends[IDLE]} servers stopped, and {ends[PAUSED_IDLE]} paused early"
    yield f"Budgets: {ends[BUDGET]} servers stopped, and {refusals} refused"
    yield f"Prices: {sum(history.costs.values()):.2f} EUR billed to {len(history.costs)} users"
    kept = Counter(
        history.reason_of(history.pods[one.set_in]) or "on no GPU"
        for one in history.recalls
        if one.found == one.value
    )
    yield f"A variable came back {kept.total()} times of {len(history.recalls)}: " + ", ".join(
        f"{reason} {n}" for reason, n in kept.most_common()
    )
