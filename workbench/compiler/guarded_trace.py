"""Traces a jitted function with its changing captured arrays as inputs, and guards all the rest.

`guards.lifting` chooses those arrays, and `guards.twins` copies the function with tracers in their
places. So whatever it computes from them is staged too. If that cannot be done, as when it gives
one to SciPy, it is traced with fewer of them, and in the end as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ad.differentiation import Care
from workbench.compiler.compiled_call import is_costly, is_opaque
from workbench.compiler.plan_cache import Entry, PlanCache
from workbench.compiler.signature import Arguments
from workbench.compiler.tracing import Trace, trace
from workbench.compiler.validity import Validity
from workbench.core.errors import UnsupportedError
from workbench.core.graph import Graph
from workbench.core.interpreter import OPS, Tracer, name_of, run_with
from workbench.core.node import Var
from workbench.core.op import Op
from workbench.core.stage import Stage
from workbench.guards.captures import Captures
from workbench.guards.kinds import ATOMS, UNBOUND, BindingGuard, Guard, ItemsGuard, IteratorGuard
from workbench.guards.survey import Item, has_live_tracer, survey
from workbench.guards.twins import CannotLift, Twins
from workbench.numpy._diagnosis import converted
from workbench.numpy._traced import Traced
from workbench.transforms.calling import Function

#: Makes the stage for a trace, given the layout of its lifted arrays, which is empty with none.
NewStage = Callable[[Any], Stage]
#: The operators whose results may not fit in an int64, or may be no integers in Python.
_GROWING = tuple(OPS[name] for name in ("multiply", "power", "left_shift"))
_MOST_NAMES, _MOST_ROOTS_KEPT = 3, 16


@dataclass
class GuardedTrace:
    plans: PlanCache
    arguments: Arguments
    trace: Trace
    #: The guard of any state that the function reads and has itself changed.
    change: Guard | None
    validity: Validity
    #: What became an input, or could not, in words.
    note: str = ""

    def entry(self, plan: Any, key: Hashable, degree: Care) -> Entry:
        arguments, (graph, _, result, writes, answers) = self.arguments, self.trace
        objects, roots = arguments.objects, _other_roots(arguments)
        entry = Entry(
            plan, result.replaced, arguments.describe(), objects, roots, writes, key, degree
        )
        entry.answers, entry.is_pure = answers, graph.is_pure
        return entry

    def keep(self, entry: Entry, reason: str | None) -> None:
        self.plans.add(entry, self.validity, self.change, reason, self.note)
        self.arguments.generation = entry.generation


def second_trace_error(f: Function, changed: str) -> UnsupportedError:
    return UnsupportedError(
        f"jit({name_of(f)}) met a mask or a kink, and was traced a second time for one call. "
        f"But each trace changes `{changed}`.",
        "Change it outside the function, and pass its value as an argument.",
    )


def _other_roots(arguments: Arguments) -> list[Any]:
    return list({id(x): x for x in arguments.roots[len(arguments.objects) :]}.values())


def _roots(f: Function, arguments: Arguments, plans: PlanCache) -> tuple[list[Any], list[Any]]:
    """The roots that a twin can replace, and the others. One set of guards serves all the plans."""
    entries = plans.entries.values()
    # Those that lead to lifted arrays stay in their order, or the plans' inputs would not.
    template = None if plans.stale_because else plans.validity.template
    kept = template.roots if template and len(template.roots) <= _MOST_ROOTS_KEPT else ()
    objects = [f, *kept, *(x for entry in entries for x in entry.objects), *arguments.objects]
    return objects, [*(x for entry in entries for x in entry.roots), *_other_roots(arguments)]


def _logs(before: Captures, after: Captures, traced: Trace, is_inner: bool) -> set[Guard]:
    """The guards of what the function changes but never reads, such as a log. It needs none."""
    changed = {key for key, guard in before.guards.items() if not (guard.is_read or guard.holds())}
    unread = {key: guard for key, guard in after.guards.items() if not guard.is_read}
    if is_inner and any(map(is_opaque, traced.graph.nodes)):  # Its hooks have yet to run.
        changed |= {key for key, guard in unread.items() if guard.is_written and _holds_data(guard)}
    return {guard for key, guard in unread.items() if key in changed}


def _holds_data(guard: Guard) -> bool:
    """Whether it guards which numbers or arrays a variable or a container holds."""
    is_data = (x is UNBOUND or isinstance(x, (*ATOMS, np.ndarray)) for x in guard.objects)
    return type(guard) in (BindingGuard, ItemsGuard) and all(is_data)


def guarded_trace(
    f: Function, arguments: Arguments, plans: PlanCache, new_stage: NewStage, is_inner: bool = False
) -> GuardedTrace:
    """Trace `f`, and give the arguments their lifted operands. The lock must be held."""
    objects, others = _roots(f, arguments, plans)
    before = arguments.captures(others=[*objects, *others])
    history, items = plans.history, list[Item]()
    has_tracers = any(has_live_tracer(x) for _, x in before.arrays.values())
    has_reason = plans.stale_because or history.lifted or has_tracers
    if has_reason and plans.may_lift and _can_repeat(before, plans):
        items = survey(objects, before)
    changes = history.changes(items)
    choices = history.choices(items, changes, plans.is_soon_after_trace)
    every, why = set[Item]().union(*choices), ""
    for chosen in choices:
        twins = Twins(items, chosen)
        try:
            guarded = _with_twins(f, arguments, plans, new_stage, twins, is_inner)
        except Exception as error:  # If it is not the lifting's fault, it will come again.
            why = _reason(error)
            continue
        plans.history = history.after(items, before, changes, chosen, every - chosen)
        lifted = twins.leaves if twins.layout != plans.layout else []
        guarded.note = _note(lifted, [x for x in items if x in every and x not in chosen], why)
        return guarded

    arguments.lift((), ())
    traced, change = trace(f, arguments, before, lambda: new_stage([]))
    objects, others = _roots(f, arguments, plans)
    after = before.again(*objects, *others)  # Tracing may have led to more, as by an import.
    plans.history = history.after(survey(objects, after), after, changes, set(), every)
    validity = Validity(after, _logs(before, after, traced, is_inner), None, [])
    note = _note([], [x for x in items if x in every], why)
    return GuardedTrace(plans, arguments, traced, change, validity, note)


def _can_repeat(before: Captures, plans: PlanCache) -> bool:
    """Whether a trace can be given up, since the function changes nothing that it reads."""
    if plans.reasons:
        return not plans.changed_itself
    read = (guard for guard in before.guards.values() if guard.is_read)
    return not any(guard.is_written or type(guard) is IteratorGuard for guard in read)


def _with_twins(
    f: Function,
    arguments: Arguments,
    plans: PlanCache,
    new_stage: NewStage,
    twins: Twins,
    is_inner: bool,
) -> GuardedTrace:
    objects, others = _roots(f, arguments, plans)
    before = Captures([*map(twins.of, objects), *others], skipped=twins.skipped)
    twins.check(before)
    arguments.lift([x.name for x in twins.leaves], [x.value for x in twins.leaves])
    given, seen = arguments.with_objects(twins.of), list[Tracer]()
    traced, change = run_with(
        converted,
        seen,
        lambda: trace(twins.of(f), given, before, lambda: new_stage(twins.layout), twins),
    )
    after = before.again(*_other_roots(arguments))
    twins.check(after)
    count = len(arguments.values)
    inputs = traced.graph.inputs[count - len(twins.boxes) : count]
    plain = _computed_from(traced.graph, inputs)
    _check_uses(traced, twins, plain, seen, is_inner)
    pairs = zip(inputs, twins.leaves, strict=True)
    _check_integers(traced.graph, [var for var, leaf in pairs if type(leaf.value) is int])
    twins.finish(after)
    logs = _logs(before, after, traced, is_inner)
    template = twins.template(after, objects, logs)
    leaves = template.leaves()  # This also tells an enclosing trace which Params were read.
    validity = Validity(after, logs, template, twins.layout)
    # What is computed from the lifted arrays alone, such as an inverse, used to be computed once.
    repeated = (x for x in traced.graph.nodes if plain.issuperset(x.results) and x.operands)
    if not plans.history.has_settled and any(map(is_costly, repeated)):
        validity.watch_for_settling(leaves)
    return GuardedTrace(plans, arguments, traced, change, validity)


def _check_uses(
    traced: Trace, twins: Twins, plain: set[Var], seen: Sequence[Tracer], is_inner: bool
) -> None:
    """Raise if a value that would be `plain` has not acted so. `seen` are those converted."""
    if any(getattr(tracer, "var", None) in plain for tracer in seen):
        raise CannotLift("the function converts it to text or to a plain array")
    calls = Captures(_python_left(traced.graph, is_inner), data=False)
    for later in (calls, Captures(_fixed_results(traced), data=False)):
        boxes = (x for _, x in later.arrays.values() if type(x) is Traced and x.subset is None)
        has_box = any(getattr(x.value, "var", None) in plain for x in boxes)
        if has_box or twins.are_reached(later) or twins.are_bound(calls):
            raise CannotLift("Python code uses it after the trace, as a callback or a rule does")


def _check_integers(graph: Graph, inputs: Sequence[Var]) -> None:
    """Raise if arithmetic on these lifted Python integers might not work in int64."""
    values = _computed_from(graph, inputs)
    grown = (node.results[0] for node in graph.nodes if node.op in _GROWING)
    if inputs and any(x in values and x.dtype.kind == "i" for x in grown):
        raise CannotLift("the function's arithmetic may need Python's own integers")


def _computed_from(graph: Graph, inputs: Sequence[Var]) -> set[Var]:
    """The values that need no other inputs. But for the lifting, they would be plain arrays."""
    found = set(inputs)
    for node in graph.nodes:
        if all(x in found or x.constant is not None for x in node.operands):
            found.update(node.results)
    return found


def _python_left(graph: Graph, is_inner: bool) -> list[Any]:
    """The calls and operators that may run Python of the user's after the trace.

    Custom rules run only if the graph is still to be differentiated, as an inner one may be.
    """
    operators = {node.op for node in graph.walk()}
    calls = (x for x in operators if type(x) is not Op and not x.is_self_contained)
    own = (x for x in operators if type(x) is Op and OPS.get(x.name) is not x)
    return [*own, *(x for x in calls if is_inner or x.inlined() is None)]


def _fixed_results(traced: Trace) -> list[Any]:
    """What each call returns as it is, such as a function."""
    found: list[Any] = []

    def note_fixed(kind: type, fixed: Any, children: Any) -> None:
        found.append(fixed)

    for tree in (traced.result, *([traced.writes.contents] if traced.writes else ())):
        found += tree.leaves
        tree.structure.walk(tree.leaves, note_fixed)
    return found


def _listed(names: Sequence[str]) -> str:
    """Such as "`a` is", or "`a`, `b`, `c` and 2 more are"."""
    words = [f"`{name}`" for name in names[:_MOST_NAMES]]
    if more := len(names) - len(words):
        words.append(f"{more:,} more")
    return f"{', '.join(words[:-1])} and {words[-1]} are" if words[1:] else f"{words[0]} is"


def _reason(error: Exception) -> str:
    if isinstance(error, CannotLift):
        return str(error)
    first_line = str(error).partition("\n")[0].rstrip(".")
    return f"the function would raise {type(error).__name__}: {first_line}"


def _note(lifted: Sequence[Item], refused: Sequence[Item], why: str) -> str:
    """What has become an input, and what could not."""
    sentences = []
    if lifted:
        what = "inputs" if lifted[1:] else "an input"
        sentences.append(f"{_listed([x.name for x in lifted])} now {what}.")
    if names := [x.name for x in refused if not x.parts]:
        sentences.append(f"{_listed(names)} kept constant, since {why}.")
    return " ".join(sentences)
