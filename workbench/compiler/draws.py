"""Refuses random draws while jit traces, since a plan would repeat the same numbers for ever."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from workbench.compiler.watch import Watch
from workbench.core.errors import UnsupportedError
from workbench.core.source import Source, user_source


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)


@contextlib.contextmanager
def refusing_draws(watch: Watch) -> Iterator[None]:
    """Raise afterwards if a reachable generator was drawn from, or an unseeded one was made."""
    states = [_state(generator) for _, generator, _ in watch.generators]
    drawn: list[tuple[str, Source | None]] = []

    def notice_entropy(frame: FrameType, event: str, arg: Any) -> None:
        if frame.f_code is random.SystemRandom.getrandbits.__code__:  # NumPy's source of seeds
            drawn.append(("np.random.default_rng()", user_source()))

    # Profiling slows the trace, so it is on only where the code names default_rng.
    profiling = watch.makes_generators and sys.getprofile() is None
    try:
        if profiling:
            sys.setprofile(notice_entropy)
        yield
    finally:
        if profiling:
            sys.setprofile(None)
    for (name, generator, source), state in zip(watch.generators, states, strict=True):
        if _state(generator) != state:
            drawn.append((name, source))
    for name, source in drawn:
        raise UnsupportedError(
            f"Random numbers were drawn from `{name}` while jit traced the function, so every "
            "call would get the same ones.",
            "Pass a key and use wb.random, or draw outside and pass the numbers in.",
            source,
        )
