"""The memory for stacks, whose number of rows is known only as a plan runs."""

from __future__ import annotations

import numpy as np

from workbench.compiler.cpu import abi
from workbench.compiler.cpu.table import Row, Table
from workbench.compiler.program import Loop
from workbench.transforms.sweeps import check_stacks_fit


class Stacks:
    """Those of one frame. They only grow, so a loop that is entered often seldom stops for more."""

    def __init__(self) -> None:
        self._arrays: dict[Loop, list[np.ndarray]] = {}
        self.nbytes = 0

    def grow(self, table: Table, row: Row, slots: np.ndarray) -> None:
        """Make room for the loop that `row` could not enter, and write the addresses in `slots`."""
        loop, own = row.item, slots[row.views[0].offset :]
        count, sizes = int(own[abi.LEFT]), [stack.buffer.nbytes for stack in loop.stacks]
        capacity = max(count, int(own[abi.CAPACITY]) * 5 // 4)
        own[abi.CAPACITY] = 0  # The frame is used again, even after an error here.
        self._arrays.pop(loop, None)
        self.nbytes = sum(array.nbytes for arrays in self._arrays.values() for array in arrays)
        check_stacks_fit(count, self.nbytes + count * sum(sizes))
        self._arrays[loop] = [np.empty(capacity * size, np.uint8) for size in sizes]
        for stack, array in zip(loop.stacks, self._arrays[loop], strict=True):
            slots[table.locate(stack)[0]] = array.ctypes.data
        own[abi.CAPACITY] = capacity
        self.nbytes += capacity * sum(sizes)
