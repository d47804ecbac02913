"""Replays a Workbench graph in the operators of another array library.

`workbench_jax` and `workbench_torch` share it. Like `wb.extend`, it is provisional.
"""

from workbench_replay.arrays import as_slices
from workbench_replay.library import Array, Flat, Function, Library
from workbench_replay.program import Program
from workbench_replay.running import run

__all__ = ["Array", "Flat", "Function", "Library", "Program", "as_slices", "run"]
