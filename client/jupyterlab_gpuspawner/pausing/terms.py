"""What the hub asks of a check or a save."""

import math
import time
from dataclasses import dataclass, field, fields

from .losses import Json


@dataclass
class Terms:
    seconds: float = 300
    interrupt: bool = False
    accept_losses: bool = False
    forced_stop: bool = False
    quiet_seconds: float = 0
    hold_seconds: float = 60
    cause: str = ""
    max_bytes: float = 64 * 2**30
    keep_seconds: float = 30 * 86400
    deadline: float = field(init=False)  # for the kernels, which leaves time to commit and answer
    withdrawn: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.deadline = time.monotonic() + self.seconds - min(3, self.seconds / 5)
        self.interrupt |= self.forced_stop
        self.accept_losses |= self.forced_stop

    @classmethod
    def read(cls, body: object) -> "Terms":
        """Raises ValueError. A later hub may send more than is known here."""
        if not isinstance(body, dict):
            raise ValueError("The body must be a JSON object.")
        given: Json = {}
        for each in fields(cls):
            if each.init and (value := body.get(each.name)) is not None:
                if each.type is float:
                    if type(value) not in (int, float) or not 0 <= value < math.inf or value > 2**62:
                        raise ValueError(f"{each.name} must be a number, and not negative.")
                elif type(value) is not each.type:
                    raise ValueError(
                        f"{each.name} must be {'text' if each.type is str else 'true or false'}."
                    )
                given[each.name] = value[:500] if isinstance(value, str) else value
        return cls(**given)

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def is_late(self) -> bool:
        return self.withdrawn or not self.seconds_left

    def join(self, stop: "Terms") -> None:
        """Turn the save that is under way into that of a forced stop."""
        self.forced_stop = self.interrupt = self.accept_losses = True
        self.deadline, self.cause = stop.deadline, self.cause or stop.cause
