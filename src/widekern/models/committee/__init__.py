"""A committee of kernels with learned scales, which is the default model for tables."""

from widekern.models.committee.additive import Additive, Basis
from widekern.models.committee.cells import Cells
from widekern.models.committee.classifier import CommitteeClassifier
from widekern.models.committee.encoding import Encoding, Levels
from widekern.models.committee.levels import LevelEffects
from widekern.models.committee.members import Member, TargetScale
from widekern.models.committee.noise import Noise
from widekern.models.committee.panel import Panel
from widekern.models.committee.recipes import EFFORTS
from widekern.models.committee.regressor import CommitteeRegressor
from widekern.models.committee.repeats import Repeats
from widekern.models.committee.scales import Compression, NumberScale
from widekern.models.committee.solution import Solution
from widekern.models.committee.stacking import Link

PARTS = (
    Additive,
    Basis,
    Cells,
    Compression,
    Encoding,
    LevelEffects,
    Levels,
    Link,
    Member,
    Noise,
    NumberScale,
    Panel,
    Repeats,
    Solution,
    TargetScale,
)
"""The dataclasses that a fitted committee is made of. Their names and fields are part of the format of model files."""

__all__ = ["EFFORTS", "PARTS", "CommitteeClassifier", "CommitteeRegressor"]
