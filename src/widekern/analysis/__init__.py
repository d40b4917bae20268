"""What depth, training and finite width do to a network's kernel."""

from widekern.analysis.depth import correlation_map, critical_line, signal_propagation
from widekern.analysis.dynamics import TrainingDynamics
from widekern.analysis.generalisation import stability
from widekern.analysis.replicas import replica_ensemble
from widekern.analysis.scoring import hold_out, score_table
from widekern.analysis.training import trained_ensemble

__all__ = [
    "TrainingDynamics",
    "correlation_map",
    "critical_line",
    "hold_out",
    "replica_ensemble",
    "score_table",
    "signal_propagation",
    "stability",
    "trained_ensemble",
]
