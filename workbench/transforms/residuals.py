"""Chooses what reverse mode keeps of each step of a scan. The rest is computed again.

The carry is always enough, but a step that reads one element of it needs just that element. And
where there is room, a matrix product is cheaper to keep than to compute twice.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from workbench.ad.graph_cache import cached
from workbench.core.flags import Flags, chosen, cut
from workbench.core.graph import Graph, content
from workbench.core.node import Node, Var
from workbench.core.op import OUT
from workbench.core.ownership import WRITES
from workbench.core.snapshots import without_repeats
from workbench.core.values import is_inexact
from workbench.ops.index import check_bounds, check_index, index, take
from workbench.ops.shape import concatenate

#: Costly results are kept up to so many bytes in all, and so many times what a scan holds anyway.
_MOST_BYTES, _MOST_GROWTH = 2**27, 8
_COMPARED_BY_CONTENT = 2**12  # bytes


def nbytes(variables: Iterable[Var]) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in variables)


def used_in(graph: Graph) -> dict[Var, None]:
    """Its operands and outputs, in order."""
    return dict.fromkeys([*(x for node in graph.nodes for x in node.operands), *graph.outputs])


def changing(body: Graph, carried: int) -> list[Var]:
    """The inputs for those parts of the carry that a step does not pass on as they are."""
    return [x for x, y in zip(body.inputs[:carried], body.outputs, strict=False) if y is not x]


def _read_by_rules(body: Graph, active: Flags) -> list[Var]:
    """The values that a tape would keep."""
    actives, read = set(chosen(body.inputs, active)), list[Var]()
    for node in body.nodes:
        wanted = tuple(i for i, x in enumerate(node.operands) if x in actives)
        results = [y for y in node.results if is_inexact(y)]
        if wanted and node.is_call:
            read += node.operands
        elif wanted and results and node.op.derivative:
            keeps = node.op.derivative.keeps(wanted)
            values = {**dict(enumerate(node.operands)), OUT: results[0]}
            read += [values[i] for i in keeps if i in values]
        else:
            continue
        actives.update(results)
    return read


def _is_costly(node: Node) -> bool:
    is_plain = node.op in WRITES or node.op in (concatenate, take, check_index, check_bounds)
    return not (node.is_call or is_plain) and node.op.kernel is None


@cached
def with_residuals(body: Graph, carried: int, sequences: int, length: int, active: Flags) -> Graph:
    """A scan's body with further outputs: the values that its backward scan should read."""
    carry, rows = changing(body, carried), body.inputs[carried : carried + sequences]
    from_carry, varying = set(carry), {*carry, *rows}
    for node in body.nodes:
        for reached in (from_carry, varying):
            if not reached.isdisjoint(node.operands):
                reached.update(node.results)
    read = _read_by_rules(body, active)

    def residuals(kept: list[Node]) -> list[Var]:
        """The results of these nodes, and the parts of the carry, from which all else follows."""
        left_out = set(kept)
        rest = Graph(body.inputs, [x for x in body.nodes if x not in left_out], read).pruned(read)
        used = used_in(rest)
        return [x for x in (*carry, *(node.results[0] for node in kept)) if x in used]

    parts = [x for x in body.nodes if x.op in (index, take) and x.results[0] in from_carry]
    costly = [x for x in body.nodes if _is_costly(x) and x.results[0] in varying]
    known = _Numbering()(body.inputs, body)  # What comes from a call cannot be found again.
    parts, costly = ([x for x in nodes if x.results[0] in known] for nodes in (parts, costly))
    least = min(residuals([]), residuals(parts), key=nbytes)
    quick = min(residuals(costly), residuals(costly + parts), key=nbytes)
    room = min(_MOST_GROWTH * nbytes([*least, *rows]), _MOST_BYTES // max(length, 1))
    kept = quick if nbytes(quick) <= max(room, nbytes(least)) else least
    return Graph(body.inputs, body.nodes, [*body.outputs, *kept])


class _Numbering:
    """Gives one number to values that two graphs compute alike."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, inputs: Iterable[Var], graph: Graph) -> dict[Var, int]:
        """The numbers of a graph's values. These inputs stand for the same in both."""
        found = {x: self._number(i) for i, x in enumerate(inputs)}
        for x in graph.constants:
            is_small = without_repeats(np.asarray(x.constant)).nbytes <= _COMPARED_BY_CONTENT
            numbers = content(x.constant) if is_small else id(x.constant)
            found[x] = self._number((x.shape, x.dtype, numbers))
        for node in graph.nodes:
            if not node.is_call and all(x in found for x in node.operands):
                key = node.op, *map(found.get, node.operands), *node.params.items()
                found[node.results[0]] = self._number(key)
        return found

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


@cached
def reading_residuals(forward: Graph, backward: Graph, count: int, carried: int) -> Graph | None:
    """The body of a backward scan that reads the last `count` outputs of `forward`.

    The last inputs of `backward` are those of `forward`. The residuals take the place of its carry,
    which goes to the end, and is used only where no step changes it. None says that the
    residuals are not enough.
    """
    own, carry, rest = cut(backward.inputs, len(backward.inputs) - len(forward.inputs), carried)
    numbering = _Numbering()
    before, after = numbering(forward.inputs, forward), numbering([*carry, *rest], backward)
    kept = forward.outputs[len(forward.outputs) - count :]
    alike = defaultdict(list)
    for var, number in after.items():
        alike[number].append(var)
    inputs = [(alike[before[x]] or [Var(x.shape, x.dtype)]).pop() for x in kept]
    given = set(inputs)
    nodes = [node for node in backward.nodes if given.isdisjoint(node.results)]
    carry = [Var(x.shape, x.dtype) if x in given else x for x in carry]
    body = Graph([*own, *inputs, *rest, *carry], nodes, backward.outputs).pruned()
    moves, used = set(changing(forward, carried)), used_in(body)
    is_missing = (x in used and old in moves for x, old in zip(carry, forward.inputs, strict=False))
    return None if any(is_missing) else body
