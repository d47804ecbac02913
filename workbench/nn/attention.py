"""Scaled dot-product attention with several heads."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.trees import Tree
from workbench.core.values import Shape
from workbench.nn.activations import softmax
from workbench.nn.built_in import BuiltIn, Specs, times_matrix
from workbench.nn.dropout import Dropout
from workbench.nn.initialisers import Initialiser, as_initialiser, glorot_uniform, zeros
from workbench.nn.inputs import as_floats, as_mask, is_within
from workbench.nn.options import as_flag, as_number, as_size
from workbench.numpy._traced import Array

_INPUTS = ("query", "key", "value")


class MultiHeadAttention(BuiltIn):
    """Attention over sequences ``(batch, time, features)``, with an output shaped like the queries.

    The input is one array, which attends to itself, or a tuple ``(queries, memory)`` or
    ``(queries, keys, values)``. The parameters are ``"query_weight"`` and ``"query_bias"``, and
    likewise for ``key``, ``value`` and ``output``. A query that may attend to nothing has weights
    of 0, and so gives the output's bias.

    Parameters
    ----------
    features, heads : int
        Each head works on ``features // heads`` of the projected features.
    causal : bool
        Whether a position attends only to itself and those before it.
    dropout : float
        The chance that an attention weight is dropped, in training mode.
    key_features, value_features : int, optional
        The sizes of the keys and the values as given: by default `features`, and `key_features`.
    bias : bool
        Whether the four projections have biases.
    init_weight, init_bias : callable
        Functions ``(rng, shape, dtype) -> array``.

    Examples
    --------
    >>> layer = wb.nn.MultiHeadAttention(8, 2)
    >>> ps, st = wb.nn.setup(0, layer)
    >>> x, memory = np.ones((5, 10, 8)), np.ones((5, 3, 8))
    >>> layer(x, ps, st)[0].shape, layer((x, memory), ps, st)[0].shape
    ((5, 10, 8), (5, 10, 8))
    """

    def __init__(
        self,
        features: int,
        heads: int,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        key_features: int | None = None,
        value_features: int | None = None,
        bias: bool = True,
        init_weight: Initialiser = glorot_uniform,
        init_bias: Initialiser = zeros,
    ) -> None:
        self.features, self.heads = as_size(features, "features"), as_size(heads, "heads")
        if self.features % self.heads:
            raise ArgumentValueError(
                f"{features} features cannot be split among {heads} heads.",
                "Write MultiHeadAttention(features, heads), where heads divides features.",
            )
        self.causal, self.bias = as_flag(causal, "causal"), as_flag(bias, "bias")
        self.dropout = as_number(dropout, "dropout", most=1)
        self.key_features, self.value_features = (
            None if size is None else as_size(size, name)
            for size, name in ((key_features, "key_features"), (value_features, "value_features"))
        )
        self.init_weight = as_initialiser(init_weight, "init_weight")
        self.init_bias = as_initialiser(init_bias, "init_bias")

    def _sizes(self) -> dict[str, int]:
        """The number of features that each projection takes."""
        key = self.key_features or self.features
        value = self.value_features or key
        return {"query": self.features, "key": key, "value": value, "output": self.features}

    def _parameter_specs(self) -> Specs:
        specs: Specs = {}
        for role, size in self._sizes().items():
            specs[f"{role}_weight"] = (size, self.features), self.init_weight
            specs[f"{role}_bias"] = (self.features,), self.init_bias
        return specs

    def _initial_states(self, rng: np.random.Generator, dtype: np.dtype) -> dict[str, Any]:
        return Dropout(self.dropout).init(rng, dtype)[1] if self.dropout else {}

    @boundary
    def __call__(
        self,
        x: Array | tuple[Array, ...],
        ps: Tree,
        st: Tree,
        *,
        mask: Array | None = None,
        key_mask: Array | None = None,
    ) -> tuple[Array, Tree]:
        """Give the output and the new states.

        Parameters
        ----------
        mask : array of bool, optional
            True where a query may attend to a key. Its shape is ``(queries, keys)``,
            ``(batch, queries, keys)`` or ``(batch, heads, queries, keys)``; in the last two an
            axis of size 1 broadcasts.
        key_mask : array of bool, optional
            Of shape ``(batch, keys)``: True for real keys, and False for padding.
        """
        ps = self._checked_parameters(ps)
        scores, allowed, values = self._scores(x, ps, mask, key_mask)
        values = self._by_heads(values, ps, "value")
        if allowed is not None and not is_within(values):
            # 0 * NaN is NaN, so a masked NaN value would reach every query. Move it to its key's
            # scores, where the mask removes it for the queries that may not attend to that key.
            is_finite = np.all(np.isfinite(values), -1, keepdims=True)
            values = np.where(is_finite, values, 0)
            scores = scores + np.where(is_finite, 0, np.nan).astype(scores.dtype).swapaxes(2, 3)
        weights = _masked_softmax(scores, allowed)
        if self.dropout:
            self._require(st, "st", "key", "training")
            weights, st = Dropout(self.dropout)(weights, {}, st)
        mixed = np.swapaxes(weights @ values, 1, 2)
        return _projected(mixed.reshape(*mixed.shape[:2], self.features), ps, "output"), st

    def attention_weights(
        self,
        x: Array | tuple[Array, ...],
        ps: Tree,
        *,
        mask: Array | None = None,
        key_mask: Array | None = None,
    ) -> Array:
        """How much each query attends to each key, before dropout.

        The result has the shape ``(batch, heads, queries, keys)``.

        Examples
        --------
        >>> layer = wb.nn.MultiHeadAttention(4, 1, causal=True)
        >>> layer.attention_weights(np.zeros((1, 2, 4)), wb.nn.setup(0, layer)[0])[0, 0]
        array([[1. , 0. ],
               [0.5, 0.5]], dtype=float32)
        """
        scores, allowed, _ = self._scores(x, self._checked_parameters(ps), mask, key_mask)
        return _masked_softmax(scores, allowed)

    def _scores(
        self, x: Any, ps: dict[str, Array], mask: Array | None, key_mask: Array | None
    ) -> tuple[Array, Array | None, Array]:
        """The scores, all masks in one, and the values before their projection."""
        queries, keys, values = self._sequences(x, ps["query_weight"].dtype)
        shape = (queries.shape[0], self.heads, queries.shape[1], keys.shape[1])
        masks = [self._causal_mask(*shape[2:])] if self.causal else []
        if mask is not None:
            masks.append(self._broadcastable_mask(as_mask(mask, "The mask"), shape))
        if key_mask is not None:
            real = self._check_shape(as_mask(key_mask, "key_mask"), "key_mask", keys.shape[:2])
            masks.append(real[:, None, None])
            # Padding may be NaN, and 0 * NaN is NaN.
            keys, values = (np.where(real[..., None], part, 0) for part in (keys, values))
        queries = self._by_heads(queries, ps, "query") / math.sqrt(self.features // self.heads)
        scores = queries @ np.swapaxes(self._by_heads(keys, ps, "key"), 2, 3)
        return scores, functools.reduce(operator.and_, masks) if masks else None, values

    def _by_heads(self, x: Array, ps: dict[str, Array], role: str) -> Array:
        """The projection of `x`, as ``(batch, heads, time, features // heads)``."""
        shape = (*x.shape[:2], self.heads, self.features // self.heads)
        return np.swapaxes(_projected(x, ps, role).reshape(shape), 1, 2)

    def _sequences(self, x: Any, dtype: np.dtype) -> list[Array]:
        given = [as_floats(part, dtype) for part in (x if isinstance(x, tuple) else (x,))]
        if not 1 <= len(given) <= 3:
            raise ShapeError(
                f"{self._name()} got a tuple of {len(given)} arrays.",
                "Give one array, (queries, memory) or (queries, keys, values).",
            )
        queries, keys, values = parts = given + given[-1:] * (3 - len(given))
        for role, part in zip(_INPUTS, parts, strict=True):
            if part.ndim != 3 or part.shape[-1] != self._sizes()[role]:
                option = "features" if role == "query" else f"{role}_features"
                fix = f"Put the features of each {role} on the last axis, or change {option}."
                if part.shape[1:] == (self._sizes()[role],):
                    fix = "For one sequence, add the batch axis, with x[None]."
                raise self._wrong_input(part, f"batch, time, {self._sizes()[role]}", fix)
        if queries.shape[0] != keys.shape[0] or keys.shape[:2] != values.shape[:2]:
            raise ShapeError(
                f"{self._name()} got queries of shape {queries.shape}, keys of shape "
                f"{keys.shape} and values of shape {values.shape}.",
                "Give all three one batch size, and a value for each key.",
            )
        return parts

    def _causal_mask(self, queries: int, keys: int) -> Array:
        if queries != keys:
            raise ShapeError(
                f"{self._name()} is causal, but with {queries} queries and {keys} keys it cannot "
                "tell which keys come before a query.",
                f"Say so with mask= in place of causal=True: np.tri({queries}, {keys}, "
                f"{keys - queries}, dtype=bool) if both end at the same position.",
            )
        return np.tri(queries, dtype=bool)

    def _broadcastable_mask(self, mask: Array, shape: Shape) -> Array:
        """The mask, with axes that broadcast against scores of `shape`."""
        full = mask[:, None] if mask.ndim == 3 else mask
        broadcasts = full.ndim == 4 and all(
            m in (1, n) for m, n in zip(full.shape, shape, strict=True)
        )
        if not broadcasts and mask.shape != shape[2:]:
            raise ShapeError(
                f"{self._name()} got a mask of shape {mask.shape}.",
                f"Give it the shape {shape[2:]}, {shape[:1] + shape[2:]} or {shape}, which end in "
                f"(queries, keys). To mark padding, use key_mask=, of shape {shape[0], shape[3]}.",
            )
        return full


def _projected(x: Array, ps: dict[str, Array], role: str) -> Array:
    y = times_matrix(x, ps[f"{role}_weight"])
    return y + ps[f"{role}_bias"] if f"{role}_bias" in ps else y


def _masked_softmax(scores: Array, allowed: Array | None) -> Array:
    if allowed is None:
        return softmax(scores)
    # A row of nothing but -inf would give 0 / 0, so it is filled with 0 and cleared afterwards.
    has_keys = np.any(allowed, -1, keepdims=True)
    filling = np.where(has_keys, scores.dtype.type(-np.inf), scores.dtype.type(0))
    weights = softmax(np.where(allowed, scores, filling))
    return weights if isinstance(has_keys, np.ndarray) and has_keys.all() else weights * has_keys
