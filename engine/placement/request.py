"""What a user asks of placement."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rewrite.grammar.errors import RewriteError, did_you_mean

if TYPE_CHECKING:
    from collections.abc import Callable

    import onnx_ir as ir

    from rewrite.engine.placement.pin_file import Pins

    # Handed over by the backend: for a model, which nodes of its main graph have a kernel.
    NativeCheck = Callable[[ir.Model], Callable[[ir.Node], bool]]

STRATEGIES = ("qualifying", "faster", "optimal")
ASSUMED_SIZE = 128
TIME_LIMIT = 30.0


@dataclass(frozen=True)
class Request:
    strategy: str = "optimal"
    pins: "Pins | None" = None
    assumed_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    assumed_size: int = ASSUMED_SIZE
    time_limit: float = TIME_LIMIT
    native_check: "NativeCheck | None" = None
    require: str | None = None  # the device that must take every node

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            hint = did_you_mean(str(self.strategy), STRATEGIES)
            hint = hint or f"; choose from {', '.join(STRATEGIES)}"
            raise RewriteError(f"unknown placement {self.strategy!r}{hint}")
        if not 0 < self.assumed_size < 2**31:
            raise RewriteError(f"an assumed size is from 1 to {2**31 - 1}, not {self.assumed_size}")
        if not 0 <= self.time_limit <= math.inf:
            raise RewriteError(f"a time limit is 0 or more seconds, not {self.time_limit}")
