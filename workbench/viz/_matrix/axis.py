"""The rows or the columns of a matrix: the leaves of a tree end to end, and each element's name."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.core.values import Shape, Values
from workbench.transforms.chunks import spans
from workbench.transforms.flat_tree import float_dtype


@dataclass(frozen=True)
class Block:
    """The positions of one leaf, in C order."""

    name: str
    shape: Shape
    dtype: str
    start: int
    stop: int

    def index_at(self, position: int) -> list[int]:
        return [int(i) for i in np.unravel_index(position - self.start, self.shape)]


class Axis:
    """Maps positions along one side of a matrix to the elements of a tree's leaves."""

    def __init__(self, names: Sequence[str], values: Values) -> None:
        #: A block for each leaf. `blocks` has those that are not empty.
        self.leaves = [
            Block(name, value.shape, str(float_dtype(value)), span.start, span.stop)
            for name, value, span in zip(names, values, spans(values), strict=True)
        ]
        self.blocks = [block for block in self.leaves if math.prod(block.shape)]
        self.size = self.blocks[-1].stop if self.blocks else 0

    def block_at(self, position: int) -> Block:
        return self.blocks[bisect_right(self.blocks, position, key=lambda b: b.start) - 1]

    def name_at(self, position: int) -> str:
        """An element as Python would write it, such as ``ps['weight'][0, 2]``."""
        block = self.block_at(position)
        return block.name + (str(block.index_at(position)) if block.shape else "")

    def blocks_in(self, window: range) -> list[Block]:
        return [b for b in self.blocks if b.stop > window.start and b.start < window.stop]

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        """A vector as one array for each leaf, in the vector's dtype."""
        return [vector[leaf.start : leaf.stop].reshape(leaf.shape) for leaf in self.leaves]

    def edges(self, window: range, most: int) -> np.ndarray:
        """Edges that split a window into at most `most` cells.

        Unless the blocks are too many, no cell spans two of them.
        """
        starts = [max(block.start, window.start) for block in self.blocks_in(window)]
        if len(starts) > most // 2:
            starts = [window.start]
        parts = list(zip(starts, [*starts[1:], window.stop], strict=True))
        step = max(1, math.ceil(len(window) / most))
        while sum(math.ceil((stop - start) / step) for start, stop in parts) > most:
            step += 1 + step // 50
        return np.concatenate([*(np.arange(*part, step) for part in parts), [window.stop]])


def concatenated(leaves: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays end to end, as one float64 vector."""
    return np.concatenate([np.zeros(0), *map(np.ravel, leaves)])
