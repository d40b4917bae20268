"""The fully connected layer."""

from dataclasses import dataclass

from widekern.compute.jets import Jet
from widekern.layers.trace import Trace


@dataclass(frozen=True)
class Dense:
    """Maps the kernel K to weight_variance K + bias_variance."""

    weight_variance: float | Jet = 1.0
    bias_variance: float | Jet = 0.0

    def advance(self, trace: Trace) -> None:
        trace.affine(Jet.of(self.weight_variance), Jet.of(self.bias_variance))
