"""The policy: which profiles there are, who may hold how much, and what is mounted."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from ..devices.models import is_model
from ..times import DAY, HOUR
from .values import (
    MAX_COUNT,
    AbsolutePath,
    Amount,
    Cards,
    Count,
    Currency,
    Date,
    Millicores,
    ModelName,
    Name,
    ObjectName,
    Percent,
    Price,
    Seconds,
    Size,
    Slug,
    VersionNumber,
    WeeklyHours,
    Window,
    Zone,
    folded,
    gpu_resource,
    shaped,
)


class Section(BaseModel):
    """A part of the policy, which has no keys but those declared."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class GpuMatch(Section):
    """Which GPUs a profile may get, and how many."""

    model: ModelName | None = None
    """Whole words of the card's name, in any case or spelling, such as A100 or rtx4090."""
    min_memory: Size | None = None
    """The least memory of one card or slice, such as 40Gi. A card of unknown memory does not match."""
    memory: Size | None = None
    """A share of a card with this much of its memory, such as 20Gi. It needs HAMi on the node."""
    sharing: (
        Annotated[Literal["any", "none", "mig", "time-slicing", "mps"], BeforeValidator(folded)] | None
    ) = None
    """How the card is shared. By default, a named model means whole cards if the cluster has any."""
    mig_profile: (
        Annotated[str, shaped(r"\d[cg]\.[a-z0-9.]+", "write a MIG profile, such as 1g.10gb")] | None
    ) = None
    """One size of MIG slice, such as 1g.10gb."""
    resource: Annotated[str, AfterValidator(gpu_resource)] | None = None
    """The Kubernetes resource, such as amd.com/gpu. A hub that may not read nodes assumes nvidia.com/gpu."""
    counts: list[Count] = Field(default=[1], min_length=1, max_length=64)
    """How many GPUs a user may pick. The first is the default."""

    @property
    def is_whole(self) -> bool:
        """Whether it can give only whole cards, so that its share of a limit is known without a cluster."""
        return not self.mig_profile and (self.sharing == "none" or min(self.counts) > 1)

    @model_validator(mode="after")
    def _one_replica(self) -> Self:
        if (self.memory or self.sharing in ("time-slicing", "mps")) and self.counts != [1]:
            raise ValueError("a server can hold only one share of a shared GPU; remove counts")
        if self.memory and (self.sharing not in (None, "any") or self.mig_profile or self.resource):
            raise ValueError(
                "memory asks HAMi for a share of a card; remove sharing, mig_profile and resource"
            )
        return self


class Image(Section):
    """A container image, with what it needs of a GPU."""

    name: Annotated[str, shaped(r"[A-Za-z0-9][\w.:/@-]{0,499}", "write an image, such as registry/name:tag")]
    """The image's reference."""
    display_name: Name | None = None
    """What the form calls it."""
    cuda: VersionNumber | None = None
    """Its CUDA version. Nodes whose driver or card cannot run that are excluded."""
    min_compute_capability: VersionNumber | None = None
    """The oldest card that it supports, such as 7.5."""


class ServerSize(Section):
    """One choice of CPU and memory."""

    name: Slug
    """Its name on the form and in spawn options, such as large."""
    cpu: Millicores | None = None
    """CPUs set aside for the server. Set this or cpu_per_gpu."""
    cpu_per_gpu: Millicores | None = None
    """CPUs set aside for each GPU."""
    memory: Size | None = None
    """The server's memory, both guaranteed and its limit. Set this or memory_per_gpu."""
    memory_per_gpu: Size | None = None
    """Memory for each GPU."""
    groups: list[Name] = []
    """The groups that may choose it. By default, everyone who may use the profile."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for key in ("cpu", "memory"):
            if bool(getattr(self, key)) == bool(getattr(self, f"{key}_per_gpu")):
                raise ValueError(f"set exactly one of {key} and {key}_per_gpu")
        return self


class Idle(Section):
    """When a GPU counts as idle, and what happens then."""

    enforce: bool = False
    """Whether to warn and stop idle servers. If false, the hub only reports what that would save."""
    threshold: Percent = 5
    """The utilisation, in per cent, from which a GPU is busy."""
    window: Seconds = 2 * HOUR
    """How long all of a server's GPUs may be idle before it is warned. Unset, 2h."""
    window_when_wanted: Seconds = HOUR / 2
    """The shorter window that applies while someone waits for those GPUs. Unset, 30m."""
    pause_after: Seconds = HOUR / 6
    """After how long a server that can be saved whole is paused, while someone waits for it. Unset, 10m."""
    grace: Seconds = HOUR / 4
    """The time between the warning and the stop. Unset, 15m."""
    keep_for: Seconds = HOUR
    """How long "Keep it" puts off the next warning. Unset, 1h."""
    max_keeps: Annotated[int, Field(strict=True, ge=0, le=1000)] = 2
    """How often "Keep it" may be used each time that a server is started."""
    exempt_groups: list[Name] = []
    """Groups whose members' servers are never stopped for being idle."""


class Profile(Section):
    """One choice on the spawn form."""

    slug: Slug
    """Its name in spawn options."""
    display_name: Name | None = None
    """Its title on the form."""
    description: str = ""
    """Plain text under the title."""
    default: bool = False
    """Whether a request that names no profile gets this one, instead of the first that it may use."""
    gpu: GpuMatch | None = None
    """Which GPUs it gives. Write {} for any GPU, or leave the key out for none."""
    cpu: Millicores | None = None
    """CPUs set aside for the server."""
    cpu_per_gpu: Millicores | None = None
    """CPUs set aside for each GPU. With neither key, a GPU brings its fair share of its node."""
    memory: Size | None = None
    """The server's memory, both guaranteed and its limit."""
    memory_per_gpu: Size | None = None
    """Memory for each GPU. With neither key, a GPU brings its fair share of its node."""
    sizes: list[ServerSize] = Field(default=[], max_length=16)
    """Sizes to choose from, in place of the four keys above. The first is the default."""
    shm: Size | None = None
    """The size of /dev/shm. By default half of the memory limit, or 2Gi without one."""
    capacity: Annotated[Literal["spot", "on-demand"], BeforeValidator(folded)] | None = None
    """The kind of node that it must run on. By default, either will do."""
    max_run_time: Seconds | None = None
    """How long a server may hold its GPUs, such as 8h."""
    idle: Idle | None = None
    """Its own idle rules. What they leave out comes from the policy's `idle`."""
    images: list[Image] = []
    """The images to choose from. The first that can run is the default."""
    image_patterns: list[
        Annotated[str, shaped(r"[A-Za-z0-9_.:/@*-]{1,500}", "write a name with stars, such as ghcr.io/lab/*")]
    ] = Field(default=[], max_length=16)
    """Images that a user may type in, such as `ghcr.io/lab/*`. Only a final `/*` matches slashes."""
    groups: list[Name] | None = None
    """The groups that may use it. If neither groups nor users is set, everyone may."""
    users: list[Name] | None = None
    """The users who may use it."""
    kubespawner_override: dict[str, Any] = {}
    """KubeSpawner settings for this profile. Tolerations are added to the hub's."""

    @model_validator(mode="after")
    def _one_way_to_size(self) -> Self:
        for key in ("cpu", "memory"):
            if getattr(self, f"{key}_per_gpu") and getattr(self, key):
                raise ValueError(f"{key} and {key}_per_gpu are both set; keep one")
            if getattr(self, f"{key}_per_gpu") and self.gpu is None:
                raise ValueError(f"{key}_per_gpu needs a gpu; add `gpu: {{}}` or use {key}")
        if self.max_run_time and self.gpu is None:
            raise ValueError("max_run_time needs a gpu; for other servers, use the idle culler's max age")
        if self.idle and self.gpu is None:
            raise ValueError("idle needs a gpu; for other servers, use the idle culler")
        return self

    @model_validator(mode="after")
    def _sizes_can_be_chosen(self) -> Self:
        if not self.sizes:
            return self
        if self.cpu or self.cpu_per_gpu or self.memory or self.memory_per_gpu:
            raise ValueError("it has both sizes and its own cpu or memory; move those into each size")
        if len({size.name for size in self.sizes}) < len(self.sizes):
            raise ValueError("two sizes have the same name; rename one of them")
        if self.sizes[0].groups:
            raise ValueError("the first size is everyone's default; put one without groups first")
        if self.gpu is None and any(size.cpu_per_gpu or size.memory_per_gpu for size in self.sizes):
            raise ValueError("a size for each GPU needs a gpu; add `gpu: {}`, or use cpu and memory")
        return self


class Limit(Section):
    """How much one user may hold and use."""

    gpus: Cards | None = None
    """Cards held at once, over all of a user's servers. A slice or a replica is its fraction of one."""
    gpus_by_model: dict[ModelName, Cards] = {}
    """Further limits on single models, such as {A100: 1}."""
    gpu_hours: Amount | None = None
    """Each user's budget, over budgets.window."""


class GroupLimit(Limit):
    """How much each member of a group may hold and use, and all of them together."""

    total_gpus: Cards | None = None
    """Cards held at once by all members together."""
    total_gpus_by_model: dict[ModelName, Cards] = {}
    """Further totals for single models."""
    total_gpu_hours: Amount | None = None
    """The budget of all members together, over budgets.window."""
    guaranteed: dict[ModelName, Cards] = {}
    """Cards of each model that the members can always get back, such as {A100: 4}. Others may borrow them."""


class Limits(Section):
    """The limits of everyone, of groups and of single users."""

    default: Limit = Limit()
    """The limits of users with no entry and no group here. By default, they may hold one GPU."""
    groups: dict[Name, GroupLimit] = {}
    """Limits by group. A user gets the most generous of their groups, and every total binds them."""
    users: dict[Name, Limit] = {}
    """Limits by user name. These win over a group's limits, but not over its totals."""


class DeclaredPool(Section):
    """GPU nodes that an autoscaler other than Karpenter can start."""

    name: Slug
    """What messages call it."""
    model: ModelName
    """Its GPU, such as L4 or A100-80GB."""
    labels: dict[Name, Name] = Field(min_length=1)
    """Labels that only its nodes have, and that the autoscaler knows before one exists."""
    max_gpus: Annotated[int, Field(strict=True, ge=1, le=100_000)]
    """Its ceiling: the most nodes that it may have, times gpus_per_node."""
    gpus_per_node: Count = 1
    """How many GPUs one node has."""
    cpu: Millicores | None = None
    """One node's CPUs. With memory, it lets each GPU bring its fair share."""
    memory: Size | None = None
    """One node's memory."""
    spot: bool = False
    """Whether the cloud may take its nodes back."""
    resource: Annotated[str, AfterValidator(gpu_resource)] = "nvidia.com/gpu"
    """The Kubernetes resource of its GPUs."""

    @model_validator(mode="after")
    def _holds_a_node(self) -> Self:
        if self.max_gpus < self.gpus_per_node:
            raise ValueError("max_gpus is less than one node has; it counts GPUs, not nodes")
        return self


class Queue(Section):
    """How servers wait, and in what order waiters are served."""

    enabled: bool = True
    """Whether requests may wait. If false, one that does not fit now is refused."""
    max_length: Annotated[int, Field(strict=True, ge=1, le=10_000)] = 200
    """How many requests may wait."""
    max_wait: Seconds = DAY
    """How long a request waits before it gives up. Unset, 24h."""
    priorities: dict[Name, Annotated[int, Field(strict=True, ge=-100, le=100)]] = {}
    """A number for each group, where higher goes first. A user has their groups' highest, or else 0."""
    aging: Seconds = 8 * HOUR
    """The wait that is worth one level of priority. Unset, 8h."""
    usage_half_life: Seconds = 7 * DAY
    """How fast past use stops counting against a user. Unset, 7d."""
    hold: Seconds = 2 * HOUR
    """How long a node is first held for a large request. Unset, 2h."""


class Jobs(Section):
    """Whether batch jobs are on, and how many may wait."""

    enabled: bool | None = None
    """Whether users may submit jobs. By default they may not, except in the demo."""
    max_queued: Annotated[int, Field(strict=True, ge=1, le=10_000)] = 100
    """How many jobs one user may have waiting. A sweep counts as one."""
    max_queued_total: Annotated[int, Field(strict=True, ge=1, le=10_000)] = 1000
    """How many jobs may wait in all. They do not count towards queue.max_length."""
    max_cpu_jobs: Annotated[int, Field(strict=True, ge=0, le=10_000)] = 4
    """How many jobs without a GPU one user may have running. The rest wait, and 0 allows none."""
    max_wait: Seconds = 7 * DAY
    """How long a job waits, counted from when its owner last had one running. Unset, 7d."""
    keep: Seconds = 7 * DAY
    """How long an ended job stays listed, among its owner's last 200. Its output is kept. Unset, 7d."""


class Preemption(Section):
    """How GPUs are taken back from work that is using them."""

    grace: Seconds = HOUR / 6
    """The time from the warning to the stop. Unset, 10m."""
    min_run_time: Seconds | None = None
    """After how long a new lease may have to make way for a larger request. By default, never."""
    after_waiting: Seconds = HOUR
    """How long that larger request must have waited. Unset, 1h."""
    over_limit: bool = False
    """Whether preemptible jobs may use spare GPUs beyond their owner's limit."""


class Pause(Section):
    """How the variables of a server's kernels are saved in its home when it stops."""

    enabled: bool = True
    """Whether servers can be paused and switched, and are saved before a stop."""
    save_time: Seconds = HOUR / 12
    """The longest that saving may take. Before a deadline, it is also at most half the grace. Unset, 5m."""
    busy_wait: Seconds = HOUR / 12
    """How long a switch keeps its new GPUs while a cell is still running. Unset, 5m."""
    max_size: Size = 64 * 2**30
    """The most that is saved for one server. Unset, 64Gi."""
    keep_for: Seconds = 30 * DAY
    """After how long a saved state that was not restored may be cleared. Unset, 30d."""


class Repeating(Section):
    """GPUs that are kept for some users at the same hours every week."""

    name: Slug
    """What the calendar calls it."""
    groups: list[Name] = []
    """The groups whose members it is for."""
    users: list[Name] = []
    """The users whom it is for."""
    profile: Slug
    """The profile that they start."""
    count: Annotated[int, Field(strict=True, ge=1, le=MAX_COUNT)]
    """How many of that profile's GPUs are kept."""
    when: WeeklyHours
    """Days and hours, such as "Tue 10:00-12:00" or "Mon,Wed-Fri 14:00-16:00"."""
    timezone: Zone
    """The time zone of those hours, such as Europe/Berlin."""
    since: Date | None = None
    """Its first day. By default it applies at once."""
    until: Date | None = None
    """Its last day. By default it has no end."""
    skip: list[Date] = []
    """Days on which it does not take place."""

    @model_validator(mode="after")
    def _is_for_someone(self) -> Self:
        if not (self.groups or self.users):
            raise ValueError("it is for nobody; list its groups or users")
        if self.since and self.until and self.until < self.since:
            raise ValueError("until is before since; swap them")
        return self


class Bookings(Section):
    """Who may reserve GPUs for themselves, and how long reserved GPUs wait."""

    self_service: bool = False
    """Whether users may book GPUs for themselves, within their limit and budget."""
    max_length: Seconds = DAY
    """How long such a booking may be. Unset, 24h."""
    max_ahead: Seconds = 30 * DAY
    """How far ahead it may start. Unset, 30d."""
    release_after: Seconds = HOUR / 4
    """How long after the start of any reservation its unclaimed GPUs are lent to others. Unset, 15m."""


class Budgets(Section):
    """How GPU-hours are counted."""

    window: Window = 7 * DAY
    """The rolling period that gpu_hours and total_gpu_hours cover, or month for each month. Unset, 7d."""
    weights: dict[ModelName, Amount] = {}
    """What an hour of a model costs, such as {H100: 3}. Other models cost 1."""

    def weight_of(self, model: str | None) -> float:
        return next((weight for name, weight in self.weights.items() if is_model(name, model)), 1)


class Homes(Section):
    """How large homes are, and what happens to one when its owner is deleted."""

    size: Size | None = None
    """The size of each home, such as 50Gi. Homes grow, and never shrink. Unset, storage_capacity."""
    groups: dict[Name, Size] = {}
    """Sizes by group, in place of size. A user gets the largest of their groups'."""
    users: dict[Name, Size] = {}
    """Sizes by user name. These win over a group's."""
    warn_at: Percent = 90
    """How full a home is, in per cent, when its owner is warned."""
    keep_for: Seconds = 30 * DAY
    """How long the home of a deleted user or named server is kept before it is deleted. Unset, 30d."""
    when_owner_is_gone: Annotated[Literal["refuse", "reuse", "fresh"], BeforeValidator(folded)] = "refuse"
    """What a user gets when an earlier account of the same name left a home behind."""


class Mount(Section):
    """A shared folder or dataset."""

    path: AbsolutePath
    """Where it appears in the notebook. With {group}, it is mounted for each of the user's groups."""
    claim: ObjectName | None = None
    """An existing PersistentVolumeClaim to mount."""
    host_path: AbsolutePath | None = None
    """A folder that exists on every node, to mount instead of a claim."""
    sub_path: (
        Annotated[str, shaped(r"(?!/)(?!(.*/)?\.\.(/|$)).+", "write a relative path without ..")] | None
    ) = None
    """A folder within the claim or host_path, which may contain {group}."""
    read_only: bool = False
    """Whether to mount it read-only."""
    groups: list[Name] | None = None
    """The groups that get it. By default, everyone does."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.claim is None) == (self.host_path is None):
            raise ValueError("set exactly one of claim and host_path")
        if ("{group}" in self.path) != ("{group}" in (self.sub_path or "")):
            raise ValueError("put {group} in both path and sub_path, so that each group has its own folder")
        if re.search("[{}]", (self.path + (self.sub_path or "")).replace("{group}", "")):
            raise ValueError("{group} is the only placeholder; remove the other braces")
        return self


class Policy(Section):
    """Everything that an admin decides about sharing GPUs."""

    profiles: list[Profile] = []
    """What users can pick. The default is the hub's profile_list, or else CPU and each GPU type."""
    limits: Limits = Limits()
    """How many GPUs may be held at once."""
    pools: list[DeclaredPool] = []
    """Node pools that cluster-autoscaler, GKE or AKS can grow. The hub finds Karpenter's itself."""
    node_start_timeout: Seconds = HOUR / 3
    """How long a server may take to start when it needs a new node. Unset, 20m."""
    queue: Queue = Queue()
    """How requests wait."""
    jobs: Jobs = Jobs()
    """Commands that borrow a GPU only while they run."""
    preemption: Preemption = Preemption()
    """How GPUs are taken back for guarantees, reservations and large requests."""
    reservations: list[Repeating] = Field(default=[], max_length=100)
    """Reservations that repeat every week. Single ones are made on the GPU page."""
    bookings: Bookings = Bookings()
    """Who may book for themselves, and when unclaimed GPUs are released."""
    budgets: Budgets = Budgets()
    """How GPU-hours are counted."""
    prices: dict[ModelName, Price] = {}
    """The price of a whole card for an hour, by model, such as {A100: 1.20}. Other models cost nothing."""
    currency: Currency | None = None
    """What the prices are in, such as EUR."""
    timezone: Zone = Field(default="UTC", validate_default=True)
    """The time zone of the days and months in reports and budgets, such as Europe/Berlin."""
    idle: Idle = Idle()
    """When idle GPUs are taken back."""
    pause: Pause = Pause()
    """How variables outlast a stop."""
    stop_grace: Seconds = HOUR / 4
    """The time between a warning and the stop, for budgets and time limits. Unset, 15m."""
    orphan_grace: Seconds = HOUR
    """How long a GPU pod that the hub has no server for is left running. Unset, 1h."""
    homes: Homes = Homes()
    """How large homes are, and what happens to those whose owner is deleted or in doubt."""
    mounts: list[Mount] = []
    """Group folders and datasets, mounted by membership at each start."""
    runtime_class: ObjectName | None = None
    """The RuntimeClass of pods with an NVIDIA GPU. k3s needs nvidia."""
    gpu_taints: list[Name] = []
    """Keys of further taints that mark GPU nodes, besides the vendors' own and AKS's sku=gpu."""
    check_availability: bool = True
    """Set false to send what fits no node or pool to the scheduler anyway. Limits still hold."""
