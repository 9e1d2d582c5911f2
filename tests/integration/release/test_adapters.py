"""The adapters' share of what tests/python/release pins."""

from pathlib import Path

import memplan
from memplan.executorch import _estimate
from support import surface


def test_the_adapters_names_are_pinned():
    lines = surface.names(memplan.executorch, memplan.torch, memplan.tvm)
    # These have no public names, but memplan.executorch.estimate returns them.
    for name in (
        "ProgramEstimate",
        "MethodEstimate",
        "PlannedBuffer",
        "DelegateEstimate",
        "Figure",
    ):
        lines += surface.describe(name, getattr(_estimate, name))
    surface.assert_pinned(lines, Path(__file__).with_name("names.txt"))
