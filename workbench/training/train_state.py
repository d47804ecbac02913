"""TrainState: the model, its arrays, the optimiser and the step, as one tree."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from workbench import optim
from workbench.compiler.devices import off_gpu
from workbench.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    UnsupportedAttributeError,
    WorkbenchError,
)
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, flatten, register_node, tree_leaves
from workbench.derivatives.params import Param
from workbench.derivatives.shadows import shadowed_in
from workbench.guards.wrappers import Guarded
from workbench.nn.layer import count_numbers
from workbench.numpy._arguments import as_int
from workbench.numpy._traced import Traced
from workbench.optim.adjusting import checked_changes
from workbench.optim.calling import read_only_view
from workbench.optim.in_place import Commit
from workbench.optim.rule import Rule, check_rule
from workbench.optim.settings import Rate
from workbench.optim.slots import FlatParameters, slots_of
from workbench.training.history import ResumeInfo
from workbench.training.step_cache import StepCache, same_model
from workbench.transforms.flat_tree import is_mutable_array
from workbench.transforms.states import stateful_in

_BRANCHES = ("parameters", "states", "optimizer", "optimizer_state", "step")
_FIELDS = ("model", *_BRANCHES)


class TrainState(Guarded):
    """A model in training. It is a tree, and only the calls that end in ``_`` change it.

    Parameters
    ----------
    model : object
        Handed to the objective as it is: a layer, a function, or None.
    ps, st : tree
        The parameters and the states, as from `wb.nn.setup`.
    optimizer : rule
        Such as ``wb.optim.Adam(0.001)``.

    Attributes
    ----------
    model, parameters, states, optimizer
        As given, or as training has changed them.
    optimizer_state : tree
        Mirrors the parameters. `wb.optim.freeze_` and `wb.optim.adjust_` take its parts.
    step : int
        How many updates have been made.

    Examples
    --------
    >>> model = wb.nn.Dense(3, 2)
    >>> wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Descent(0.1))
    TrainState
      model: Dense(3, 2)  # 8 parameters
      parameters: 8
      states: 0
      optimizer: Descent(lr=0.1)
      step: 0
      cached: nothing
    """

    model: Any
    parameters: Tree
    states: Tree
    optimizer: Rule
    optimizer_state: Tree
    step: int
    _cache: StepCache
    #: The indices of the trained arrays that other states may hold too. A step in place must
    #: not write into them.
    _shared: frozenset[int] = frozenset()
    _resume_info = ResumeInfo()
    _guarded, _is_plain_wrapper = _FIELDS, True

    def __init__(self, model: Any, ps: Tree, st: Tree, optimizer: Rule) -> None:
        _check_parameters(ps)
        self.__dict__.update(
            model=model,
            parameters=ps,
            states=st,
            optimizer=optimizer,
            optimizer_state=optim.setup(optimizer, ps),
            step=0,
            _cache=StepCache(),
        )

    def replace(self, **fields: Any) -> TrainState:
        """Give a TrainState with other values for some attributes.

        A new `optimizer` starts with a fresh `optimizer_state`, in which nothing is frozen, unless
        that is given too. The step stays. To change a setting and keep the moments, use
        `wb.adjust`. The result has copies of the parameters and states, also of those that are
        given, so a step in place on it changes nothing else.

        With a new model, parameters or optimiser, a new `wb.EarlyStopping` starts afresh. With a
        new step, the history of earlier runs is dropped too.

        Examples
        --------
        >>> ts = wb.TrainState(None, np.ones(2), {}, wb.optim.Descent(0.1)).replace(step=5)
        >>> ts = ts.replace(optimizer=wb.optim.Adam())
        >>> ts.step, ts.optimizer_state.count
        (5, 0)
        """
        for name in fields:
            if name not in _FIELDS:
                raise ArgumentTypeError(
                    f"A TrainState has no field {name!r}.", f"Use one of: {', '.join(_FIELDS)}."
                )
        _check_parameters(fields.get("parameters"))
        if "optimizer" in fields:
            check_rule(fields["optimizer"])
            if "optimizer_state" not in fields:
                ps = fields.get("parameters", self.parameters)
                fields["optimizer_state"] = optim.setup(fields["optimizer"], ps)
        if "step" in fields:
            fields.update(step=as_count(fields["step"], "step"), _resume_info=ResumeInfo())
        elif fields.keys() & {"model", "parameters", "optimizer"}:
            fields["_resume_info"] = self._resume_info._replace(stopping=())
        return self._with(**fields)._independent()

    def __copy__(self) -> TrainState:
        return self.replace()

    def _with(self, **fields: Any) -> TrainState:
        new = object.__new__(TrainState)
        new.__dict__.update(self.__dict__, **fields)
        return new

    def _independent(self) -> TrainState:
        """An equal TrainState, such that a step in place on one of the two leaves the other."""
        flat = FlatParameters(self.optimizer_state, self.parameters)  # It checks that they fit.
        ps, st = copied((self.parameters, self.states))
        slots = flat.copy_of_state()  # Moments are replaced by a step, never written into.
        return self._with(parameters=ps, states=st, optimizer_state=slots, _shared=frozenset())

    def _deep_copy(self) -> TrainState:
        """A copy with moments of its own too, on the host, in case a GPU has no memory left."""
        flat = FlatParameters(self.optimizer_state, self.parameters)
        moments = copied(off_gpu([slot.moments for slot in flat.slots]))
        slots = [slot.replaced(moments=own) for slot, own in zip(flat.slots, moments, strict=True)]
        ps, st = copied(off_gpu((self.parameters, self.states)))
        state = flat.state(slots)
        return self._with(parameters=ps, states=st, optimizer_state=state, _shared=frozenset())

    def __setattr__(self, name: str, value: Any) -> None:
        raise UnsupportedAttributeError(
            f"TrainState.{name} cannot be assigned to.", f"Write ts = ts.replace({name}=...)."
        )

    def _frozen_in_words(self) -> str:
        try:
            flat = FlatParameters(self.optimizer_state, self.parameters)
        except WorkbenchError:  # A tree of this shape may hold other things, such as gradients.
            return ""
        pairs = zip(flat.values, flat.slots, strict=True)
        frozen = sum(np.size(value) for value, slot in pairs if slot.is_frozen)
        return f", of which {frozen:,} frozen" if frozen else ""

    def __repr__(self) -> str:
        rows = {
            "model": re.sub(r" at 0x[0-9a-fA-F]+", "", repr(self.model)),
            "parameters": f"{count_numbers(self.parameters):,}{self._frozen_in_words()}",
            "states": f"{count_numbers(self.states):,}",
            "optimizer": self.optimizer,
            "step": self.step,
            "cached": self._cache,
        }
        lines = "\n".join(f"{name}: {value}" for name, value in rows.items())
        return "TrainState\n" + textwrap.indent(lines, "  ")


def _check_parameters(ps: Tree) -> None:
    """Refuse a Duplicated or a StatefulLayer, whose shadow or states a step would lose."""
    if shadowed_in(ps):
        raise ArgumentTypeError(
            "The parameters of a TrainState hold a Duplicated.",
            "Pass its .val, or train it with wb.train.",
        )
    if any(tree_leaves(layer.st) for layer in stateful_in(ps)):
        raise ArgumentTypeError(
            "The parameters of a TrainState hold a StatefulLayer, whose states it cannot follow.",
            "Write wb.TrainState(m.model, m.ps, m.st, rule), or train it with wb.train.",
        )


class _StaticPart:
    """What a TrainState has besides its children as a tree. Equality ignores the cache."""

    def __init__(self, model: Any, cache: StepCache) -> None:
        self.model, self.cache = model, cache

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StaticPart) and same_model(self.model, other.model)

    def __hash__(self) -> int:
        return hash(type(self.model))

    def __repr__(self) -> str:
        return name_of(self.model)


def _split(ts: TrainState) -> tuple[list[Any], _StaticPart, tuple[str, ...]]:
    return [getattr(ts, name) for name in _BRANCHES], _StaticPart(ts.model, ts._cache), _BRANCHES


def _join(fixed: _StaticPart, branches: Iterable[Any]) -> TrainState:
    ts = object.__new__(TrainState)
    ts.__dict__.update(zip(_BRANCHES, branches, strict=True), model=fixed.model, _cache=fixed.cache)
    return ts


register_node(TrainState, _split, _join)


def _with_arrays(tree: Tree, replace: Callable[[Any], Any]) -> Tree:
    """A tree with its own containers, and ``replace(array)`` for each array. Ties are kept."""
    leaves, structure = flatten(tree, exact=True)
    # Under jit too, where a write into an argument reaches the caller's array.
    arrays = (x for x in leaves if is_mutable_array(x) or (type(x) is Traced and not x.is_scalar))
    new = {key: replace(array) for key, array in {id(x): x for x in arrays}.items()}
    for key, param in {id(leaf): leaf for leaf in leaves if isinstance(leaf, Param)}.items():
        if isinstance(array := param.value, np.ndarray):
            new[key] = Param(new.setdefault(id(array), replace(array)))
    return structure.unflatten(new.get(id(leaf), leaf) for leaf in leaves)


def copied(tree: Tree) -> Tree:
    """A tree with its own containers and arrays."""
    return _with_arrays(tree, lambda array: array.copy())


def read_only(tree: Tree) -> Tree:
    """A tree with its own containers, and read-only views of its NumPy arrays."""
    return _with_arrays(tree, read_only_view)


def as_count(number: Any, name: str, least: int = 0) -> int:
    if isinstance(number, bool):
        raise ArgumentTypeError(f"{name} is {number}.", "Give a whole number.")
    if (count := as_int(number, name)) < least:
        raise ArgumentValueError(f"{name} is {count}.", f"Give a whole number, {least} or more.")
    return count


def check_train_state(ts: Any, call: str) -> None:
    if not isinstance(ts, TrainState):
        raise ArgumentTypeError(
            f"ts is a {type(ts).__name__}, but it must be a TrainState.",
            f"Call wb.{call}, with ts = wb.TrainState(model, ps, st, optimizer) or run.state.",
        )


def adjust(ts: TrainState, lr: Rate | None = None, **settings: Any) -> TrainState:
    """Give a TrainState whose optimiser has new settings and the same moments.

    Nothing is compiled again. The result has copies of the parameters, so a step in place on one
    of the two leaves the other as it is.

    Parameters
    ----------
    ts : TrainState
    lr : float or callable, optional
        The new learning rate or schedule.
    **settings
        Others by name, such as ``beta1=0.8``.

    Examples
    --------
    >>> ts = wb.TrainState(None, np.ones(2), {}, wb.optim.Descent(0.1))
    >>> wb.adjust(ts, 0.01).optimizer
    Descent(lr=0.01)
    """
    return with_settings(ts, lr, settings)._independent()


def with_settings(ts: TrainState, lr: Rate | None, settings: dict[str, Any]) -> TrainState:
    """Like `adjust`, but the result shares the arrays of `ts`."""
    check_train_state(ts, "adjust(ts, lr)")
    changes = checked_changes([ts.optimizer], lr, settings)
    return ts._with(
        optimizer=ts.optimizer._adjusted(changes),
        optimizer_state=optim.adjust(ts.optimizer_state, **changes),
    )


def adjust_(ts: TrainState, lr: Rate | None = None, **settings: Any) -> TrainState:
    """Like `adjust`, but change `ts` itself, and return it.

    Examples
    --------
    >>> ts = wb.TrainState(None, np.ones(2), {}, wb.optim.Descent(0.1))
    >>> _ = wb.adjust_(ts, lr=0.01)
    >>> ts.optimizer
    Descent(lr=0.01)
    """
    new = with_settings(ts, lr, settings)
    commit = Commit("adjust")
    commit.set(ts, optimizer=new.optimizer)
    before, after = (slots_of(each.optimizer_state)[0] for each in (ts, new))
    for slot, adjusted in zip(before, after, strict=True):
        if slot is not None:
            commit.set(slot, rule=adjusted.rule)
    commit.run()
    return ts
