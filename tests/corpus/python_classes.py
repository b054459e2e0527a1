# %%
import abc, enum, functools, typing
from collections import namedtuple
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
class Stage(enum.Flag):
    TRAIN = 1
    TEST = 2
    FIT = 1
Point = namedtuple("Point", "x y")
class Metric(abc.ABC):
    known = []
    def __init_subclass__(cls, *, short):
        Metric.known.append(short)
    @abc.abstractmethod
    def __call__(self, a, b): ...
class Error(Metric, short="err"):
    def __call__(self, a, b):
        return abs(a - b)
@dataclass(frozen=True)
class Run:
    name: str
    stage: Stage = Stage.TRAIN
    tags: tuple = field(default_factory=tuple)
    @functools.cached_property
    def slug(self):
        return self.name.lower()
class Diverged(Exception):
    def __init__(self, step, loss):
        super().__init__(f"step {step}")
        self.loss = loss
runs = {Run("A"): Point(1, 2), Run("B", Stage.TRAIN | Stage.TEST): Point(3, 5)}
try:
    raise Diverged(3, 1e9)
except Diverged as caught:
    problem = caught

# %%
class Squared(Error, short="sq"):
    def __call__(self, a, b):
        return super().__call__(a, b) ** 2
print(runs[Run("A")], [run.slug for run in runs], problem, problem.loss, Stage.FIT is Stage.TRAIN)

# %%
print(Metric.known, [Squared()(*point) for point in runs.values()], isinstance(runs[Run("A")], Point))
print([f.default is MISSING for f in fields(Run)], asdict(replace(Run("A"), tags=(1,))))
Metric()
