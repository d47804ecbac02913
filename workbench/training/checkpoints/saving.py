"""Saving and loading."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree
from workbench.nn.layer import Layer
from workbench.training.checkpoints import file
from workbench.training.checkpoints.atomic import Path, as_path
from workbench.training.checkpoints.branches import history_of
from workbench.training.checkpoints.leaves import described
from workbench.training.checkpoints.nodes import from_nodes, to_nodes
from workbench.training.checkpoints.writer import check_replaceable


def check_not_a_layer(tree: Any, name: str) -> None:
    if isinstance(tree, Layer):
        raise ArgumentTypeError(
            f"{name} is the layer {type(tree).__name__}, and a layer holds no arrays.",
            "Give wb.nn.StatefulLayer(model, ps, st), or the parameters and states as a tree.",
        )


def save(path: Path, ts_or_tree: Tree) -> None:
    """Write a checkpoint, as a safetensors file.

    An earlier checkpoint at `path` stays whole until the new one is, whatever becomes of the
    process. Any other file there is refused, and so is a checkpoint in a newer format.

    Parameters
    ----------
    path : str or path
        The file to write. No suffix is added.
    ts_or_tree : TrainState, Run or tree
        A Run is saved even while it runs, with its history, that of the runs which it resumes, and
        the state of its `EarlyStopping`. Models, schedules and other functions are not stored:
        `load` takes them from its `like`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = folder + "/tree.safetensors"
    ...     wb.save(path, {"w": np.arange(3.0), "epoch": 7})
    ...     wb.load(path, like={"w": np.zeros(3), "epoch": 0})
    {'w': array([0., 1., 2.]), 'epoch': 7}
    """
    name = as_path(path, "save(path, ts)")
    check_not_a_layer(ts_or_tree, "What is to be saved")
    check_replaceable(name)
    file.write(name, to_nodes(ts_or_tree, "tree"))


def load(path: Path, like: Tree = None, *, strict: bool = True) -> Tree:
    """Read a checkpoint, or with no `like` the arrays in any safetensors file.

    No code in the file is run.

    Parameters
    ----------
    path : str or path
        A file from `save`. With no `like`, also one from another program.
    like : TrainState, Run or tree, optional
        Built as what was saved was, and left as it is. It gives the classes, the model and the
        functions. All numbers come from the file, the optimiser's settings too. For a saved Run
        it may be a TrainState, and for either ``{"ps": ps, "st": st}``.
    strict : bool
        Whether to refuse a model, function or schedule that differs from the saved one.

    Returns
    -------
    TrainState, Run or tree
        Of the kind of `like`, with new arrays. Those that were tied are tied again.
        With no `like`, a dict of arrays by their names in the file. bfloat16 and the 8-bit floats
        become float32.

    Raises
    ------
    ValueError
        If the file is cut short, damaged or newer, or does not fit `like`.

    Examples
    --------
    >>> def objective(model, ps, st, data):
    ...     return ps**2, st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = folder + "/run.safetensors"
    ...     wb.save(path, wb.fit(objective, ts, [None], until=2))
    ...     wb.fit(objective, wb.load(path, like=ts), [None], until=3).state.parameters
    1.0
    """
    name = as_path(path, "load(path, like)")
    if like is None:
        return file.read_tensors(name)
    check_not_a_layer(like, "like")
    return from_nodes(file.read(name), like, repr(name), "like", strict)


def load_history(path: Path) -> dict[str, np.ndarray]:
    """Read the history of a saved Run, with that of the runs which it resumed. It needs no model.

    Examples
    --------
    >>> def objective(model, ps, st, data):
    ...     return ps**2, st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = folder + "/run.safetensors"
    ...     wb.save(path, wb.fit(objective, ts, [None], epochs=2))
    ...     wb.load_history(path)
    {'step': array([1, 2]), 'loss': array([64., 16.])}
    """
    name = as_path(path, "load_history(path)")
    root = file.read(name)
    if root.kind != "Run":
        raise file.CheckpointError(
            f"{name!r} holds {described(root)}, which has no history.",
            "Save the run itself, as in wb.save(path, run).",
        )
    return history_of(root.items[".history"])
