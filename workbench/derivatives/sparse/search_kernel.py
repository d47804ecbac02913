"""The search that turns the nested sets of `sets` into a sparsity pattern, as a CPU kernel."""

from __future__ import annotations

import numpy as np

from workbench.compiler.cpu.ir import WORD, Code, Function, Variable, maximum


def _write(code: Code) -> None:
    """Replace the members of sets, in the given order, by the leaves that they reach.

    The members of set s are ``members[first[s]:last[s]]``, and new lists go behind the `used` ones.
    Without `always`, a set stays as it is while its longest path is short beside its size, of which
    `sizes` has a lower bound. It gives the position at which it ended or ran out of room.
    """
    order, members, marks, stack, sizes = (code.view(k, np.dtype(np.int32)) for k in range(5))
    paths, first, last, used = (code.view(k, WORD) for k in range(5, 9))
    start, stop, leaves, room, always = (code.argument() for _ in range(5))
    with code.loop(stop, start) as position:
        whole = order[position].astype(WORD)
        size, path = Variable(code.word(0)), Variable(code.word(0))
        with code.loop(last[whole], first[whole]) as k:
            size.set(maximum(size.get(), sizes[members[k]].astype(WORD)))
            path.set(maximum(path.get(), paths[members[k]]))
        sizes[whole], paths[whole] = size.get(), path.get() + last[whole] - first[whole]
        with code.when((always != 0) | (paths[whole] > 2 * size.get() + 16)):
            code.finish_if(used[0] + leaves > room, position)
            end, height = Variable(used[0]), Variable(code.word(1))
            stack[0] = marks[whole] = whole
            with code.loop_while(lambda: height.get() != 0):
                height.set(height.get() - 1)
                part = stack[height.get()]
                with code.loop(last[part], first[part]) as k:
                    member = members[k].astype(WORD)
                    with code.when(marks[member] != whole), code.either(member < leaves) as kinds:
                        lists = zip(kinds, (members, stack), (end, height), strict=True)
                        for kind, found, count in lists:
                            with kind:
                                found[count.get()], marks[member] = member, whole
                                count.set(count.get() + 1)
            sizes[whole] = paths[whole] = end.get() - used[0]
            first[whole], last[whole], used[0] = used[0], end.get(), end.get()
    code.status = stop


FLATTEN_SETS = Function(_write)
