"""What the form tells admins, and nobody else."""

from typing import Any

from ..rules.inventory.objects import Key
from ..rules.inventory.stamps import Lease
from ..rules.quantities import cards_text
from ..rules.usage.idleness import is_enforced
from .accounts import orphans
from .jobs.registry import Jobs
from .runtime import Runtime


def orphan_text(key: Key, lease: Lease) -> str:
    return (
        f"The pod {key[1]} holds {cards_text(lease.cards)} for {lease.owner.user}, but the hub has no server "
        f"for it; to free them, run `kubectl delete pod {key[1]} --namespace {key[0]}`."
    )


def admin_problems(handler: Any, runtime: Runtime) -> list[str]:
    if handler is None or not handler.has_scope("admin:servers"):
        return []
    forgotten = [orphan_text(key, lease) for key, lease in orphans(handler.db, runtime)]
    return [
        *filter(
            None,
            [
                runtime.source.problem,
                runtime.view.missing_rights,
                runtime.ledger.problem,
                runtime.notices.problem,
                Jobs.of(runtime).problem,
                runtime.activity.problem if is_enforced(runtime.policy) else None,
            ],
        ),
        *forgotten,
    ]
