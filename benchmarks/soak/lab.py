"""The cluster, the people and the policy of a soak. All grow with the number of users."""

from dataclasses import dataclass
from fractions import Fraction

from gpuspawner.sandbox.agent import REAL_SERVER_ANNOTATION
from gpuspawner.sandbox.api import Object
from gpuspawner.sandbox.dra import cards_slice
from gpuspawner.sandbox.nodes import A100, H100, T4, V100, ZONE_LABEL, gpu_node, hami_node, mig_node, node
from tests.support.autoscaling import node_pool

WHOLE, SLICE = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"
CARDS = {WHOLE: Fraction(1), SLICE: Fraction(1, 7)}
HAMI, POOL = "v100", "a10g"  # the profiles of whole cards from HAMi, and from the autoscaler
SHARES = {"v100-small": 4096, "v100-large": 10240}  # in MiB
PROFILE_CARDS = {
    "cpu": Fraction(),
    **dict.fromkeys(["a100", "h100", "t4", HAMI, POOL], CARDS[WHOLE]),
    "slice": CARDS[SLICE],
    **{slug: Fraction(mib, V100.memory_mib) for slug, mib in SHARES.items()},
}
# So high that a report's cents show a wrong second.
PRICES = {"A100": 120, "H100": 250, "T4": 30, "V100": 60, "A10G": 100}
WEIGHTS = {"T4": 2}

SECOND_SERVER = "x"
FILLER = "filler"  # takes every GPU at the end, to show that none is still set aside
SLEEPER, SPENDER, PAUSER = REGULARS = ("sleeper", "spender", "pauser")

_KINDS: dict[str | None, dict[str, int]] = {
    "vision": {"gpus": 8, "total_gpus": 8},
    "speech": {"gpus": 2, "total_gpus": 3},
    "course": {"gpus": 1},
    "owners": {"gpus": 4},
    "regulars": {"gpus": 1},
    None: {"gpus": 2, "gpu_hours": 1000},
}
_CROWD = ["vision", "speech", "course", None]
_GUARANTEED = {"vision": {"a100": 2}, "course": {"t4": 1}, "owners": {"a100": 4, "h100": 2}}
_CONFIG = """
# The second server of u7 and the first of u7x both want the claim named claim-u7x.
c.KubeSpawner.pvc_name_template = "claim-{username}{servername}"
c.KubeSpawner.storage_access_modes = [%r]
c.KubeSpawner.start_timeout = 300  # as in zero-to-jupyterhub
c.KubeSpawner.cpu_guarantee = 0.1

def real_server(spawner):
    if spawner.user.name == %r:
        spawner.extra_annotations = {%r: "yes"}
c.Spawner.pre_spawn_hook = real_server

# Only processes are killed here, so nothing has to wait for the disk.
from sqlalchemy import Engine, event
event.listen(Engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
"""


@dataclass(frozen=True)
class Lab:
    size: int
    access_mode: str = "ReadWriteMany"
    grace: int = 4  # in seconds, as are the rest
    min_run_time: int = 20
    after_waiting: int = 5
    idle_window: int = 20
    idle_when_wanted: int = 12
    pause_after: int = 8
    budget: int = 18  # the spender's, in weighted GPU-seconds
    budget_window: int = 60

    @property
    def crowd(self) -> dict[str, str | None]:
        """Those who act at random, with their groups. Each has four members, and is named after its kind."""
        groups = {}
        for n in range(self.size):
            kind = _CROWD[n % len(_CROWD)]
            groups[f"u{n // 2}{SECOND_SERVER * (n % 2)}"] = kind and f"{kind}-{n // 16}"
        return groups

    @property
    def owners(self) -> list[str]:
        """Each is alone in a group, whose guarantee they mostly leave to borrowers."""
        return [f"owner{n}" for n in range(self._count(30))]

    @property
    def guests(self) -> list[str]:
        """They come only for their reservations."""
        return [f"guest{n}" for n in range(self._count(30))]

    @property
    def groups(self) -> dict[str, str | None]:
        """By user."""
        owners = {user: f"owners-{user}" for user in self.owners}
        return self.crowd | owners | dict.fromkeys(self.guests) | dict.fromkeys(REGULARS, "regulars")

    @property
    def busy(self) -> set[str]:
        """Those who keep their GPUs busy. Everyone else's read as idle."""
        return {user for n, user in enumerate(self.crowd) if n % 3} | {SPENDER, FILLER}

    def members(self) -> dict[str, set[str]]:
        groups = self.groups
        return {name: {user for user in groups if groups[user] == name} for name in groups.values() if name}

    def limits(self) -> dict[str, tuple[set[str], int]]:
        """By a user's or a group's name: whose pods count, and how many cards they may hold."""
        own = {user: ({user}, _limit(group)["gpus"]) for user, group in self.groups.items()}
        totals = {name: (users, _limit(name).get("total_gpus")) for name, users in self.members().items()}
        return own | {name: (users, total) for name, (users, total) in totals.items() if total}

    def guarantees(self) -> dict[str, dict[str, int]]:
        """By group and profile, which is named after its model. Every H100 is guaranteed to an owner."""
        kinds = {name: name.partition("-")[0] for name in self.members()}
        return {name: _GUARANTEED[kind] for name, kind in kinds.items() if kind in _GUARANTEED}

    def policy(self) -> Object:
        groups: Object = {name: _limit(name) for name in self.members()}
        for name, guarantee in self.guarantees().items():
            groups[name]["guaranteed"] = {profile.upper(): cards for profile, cards in guarantee.items()}
        times = {key: f"{getattr(self, key)}s" for key in ("grace", "min_run_time", "after_waiting")}
        return {
            "profiles": [
                {"slug": "cpu"},
                {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2, 4, 8]}},
                {"slug": "h100", "gpu": {"model": "H100", "counts": [1, 2]}},
                {"slug": "t4", "gpu": {"model": "T4", "counts": [1, 2]}},
                {"slug": "slice", "gpu": {"mig_profile": "1g.10gb"}},
                {"slug": HAMI, "gpu": {"model": "V100"}},
                *({"slug": slug, "gpu": {"memory": f"{mib}Mi"}} for slug, mib in SHARES.items()),
                {"slug": POOL, "gpu": {"model": "A10G"}},
            ],
            "limits": {
                "default": _limit(None),
                "groups": groups,
                "users": {FILLER: {"gpus": 10_000}, SPENDER: {"gpus": 1, "gpu_hours": self.budget / 3600}},
            },
            "jobs": {"enabled": True},
            "preemption": {**times, "over_limit": True},
            "bookings": {"release_after": "8s"},
            "queue": {"priorities": {"regulars": 1}},
            "idle": {
                "enforce": True,
                "window": f"{self.idle_window}s",
                "window_when_wanted": f"{self.idle_when_wanted}s",
                "pause_after": f"{self.pause_after}s",
                "grace": f"{self.grace}s",
            },
            "budgets": {"window": f"{self.budget_window}s", "weights": WEIGHTS},
            "stop_grace": f"{self.grace}s",
            "prices": PRICES,
            "currency": "EUR",
        }

    def config(self) -> str:
        return _CONFIG % (self.access_mode, PAUSER, REAL_SERVER_ANNOTATION)

    def nodes(self) -> list[Object]:
        """Each is named after its profile. Those with `dra` in their names have their GPUs in `slices`."""
        slow = {"sandbox.gpuspawner/start-delay": "1"}  # so that faults and cancels find pods starting
        return [
            *(gpu_node(f"a100-{n}", A100, 8, cpu=64) for n in range(self._count(30))),
            *(node(f"a100-dra-{n}", cpu=64) for n in range(self._count(60))),
            *(gpu_node(f"h100-{n}", H100, 2) for n in range(len(self.owners))),
            *(gpu_node(f"t4-{n}", T4, 2, annotations=slow) for n in range(self._t4_nodes)),
            *(node(f"t4-dra-{n}", annotations=slow) for n in range(self._count(30))),
            *(mig_node(f"mig-{n}", {"1g.10gb": 2}) for n in range(self._count(25))),
            # Only one, since without HAMi's scheduler nothing would keep a pod off another that is full.
            hami_node(f"{HAMI}-0", V100, self.hami_cards),
            *(node(f"cpu-{n}") for n in range(self._count(100))),
        ]

    def slices(self) -> list[Object]:
        return [slice_of(name) for one in self.nodes() if is_dra(name := one["metadata"]["name"])]

    def pool(self) -> Object:
        zone = {"key": ZONE_LABEL, "operator": "In", "values": ["zone-a"]}
        # Unlike a real cloud, the simulated one sells no other size.
        size = {"key": "karpenter.k8s.aws/instance-size", "operator": "In", "values": ["xlarge"]}
        return node_pool(POOL, ["g5"], self.pool_gpus, [zone, size], consolidate_after="3s")

    def fill(self) -> list[Object]:
        """Spawn options that together take every GPU, up to the pool's ceiling."""
        return [
            *[{"profile": "a100", "gpus": 8}] * (self._count(30) + self._count(60)),
            *[{"profile": "h100", "gpus": 2}] * len(self.owners),
            *[{"profile": "t4", "gpus": 2}] * (self._t4_nodes + self._count(30)),
            *[{"profile": "slice"}] * 2 * self._count(25),
            *[{"profile": HAMI}] * self.hami_cards,
            *[{"profile": POOL}] * self.pool_gpus,
        ]

    @property
    def hami_cards(self) -> int:
        return min(4, self._count(30))

    @property
    def pool_gpus(self) -> int:
        return 1 + self._count(20)

    @property
    def _t4_nodes(self) -> int:
        return max(2, self._count(20))  # so that even a small lab can run a job on several nodes

    def _count(self, users_for_each: int) -> int:
        return max(1, self.size // users_for_each)


def profile_of(node_name: str) -> str:
    return node_name.partition("-")[0].replace("mig", "slice")


def model_of(node_name: str) -> str:
    return node_name.partition("-")[0].replace("mig", "h100").upper()


def is_dra(node_name: str) -> bool:
    return "-dra-" in node_name


def slice_of(node_name: str) -> Object:
    return cards_slice(node_name, *{"a100": (A100, 8), "t4": (T4, 2)}[profile_of(node_name)])


def _limit(group: str | None) -> dict[str, int]:
    return dict(_KINDS[group and group.partition("-")[0]])
