"""The parts that look after all of a hub's homes."""

from dataclasses import dataclass

from .folders import Folders
from .gauges import Gauges
from .gifts import Gifts
from .growth import Growth
from .kept import KeptHomes
from .register import Register


@dataclass(frozen=True)
class Storage:
    register: Register
    folders: Folders
    kept: KeptHomes
    growth: Growth
    gauges: Gauges
    gifts: Gifts
