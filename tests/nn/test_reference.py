"""Outputs, gradients and running statistics against PyTorch's, from tools/layer_reference.py."""

import json
import pathlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import nn

REFERENCE = json.loads(pathlib.Path(__file__).with_name("reference.json").read_text())
#: How to run, in which dtype, and how near the result must come.
WAYS = {
    "eager": (lambda f: f, np.float64, 1e-10),
    "compiled": (wb.jit, np.float64, 1e-10),
    "float32": (lambda f: f, np.float32, 5e-5),
}


def cases(kind):
    return pytest.mark.parametrize("case", REFERENCE[kind], ids=lambda case: case["name"])


def array(numbers, dtype):
    if isinstance(numbers, bool):
        return numbers
    result = np.array(numbers)
    return result.astype(dtype) if result.dtype.kind == "f" else result


def arrays(named, dtype):
    return {name: array(numbers, dtype) for name, numbers in named.items()}


def assert_matches(function, case, way):
    """`function` maps the inputs and parameters to a list of outputs and the new states."""
    transform, dtype, tolerance = WAYS[way]

    def values_and_gradients(inputs, ps, cotangents):
        outputs, pull, st = wb.vjp(function, inputs, ps, has_aux=True)
        return outputs, st, *pull(cotangents)

    inputs = [array(x, dtype) for x in case["inputs"]]
    outputs, st, of_inputs, of_ps = transform(values_and_gradients)(
        inputs, arrays(case["ps"], dtype), [array(c, dtype) for c in case["cotangents"]]
    )
    of_floats = [g for g, x in zip(of_inputs, inputs, strict=True) if x.dtype.kind == "f"]
    got = [outputs, of_floats, of_ps, st]
    want = [
        [array(y, dtype) for y in case["outputs"]],
        [array(g, dtype) for g in case["input_gradients"]],
        arrays(case["gradients"], dtype),
        arrays(case.get("new_st", {}), dtype),
    ]
    wb.tree_map(lambda a, b: assert_allclose(a, b, tolerance, tolerance, strict=True), got, want)


@pytest.mark.parametrize("way", WAYS)
@cases("layers")
def test_layers_match_pytorch(case, way):
    layer, dtype = getattr(nn, case["name"])(*case["args"], **case["options"]), WAYS[way][1]
    st, masks = arrays(case.get("st", {}), dtype), arrays(case.get("masks", {}), dtype)
    assert wb.tree_map(np.shape, nn.setup(0, layer)[0]) == {
        name: np.shape(p) for name, p in case["ps"].items()
    }

    def function(inputs, ps):
        if isinstance(layer, nn.RNN | nn.GRU | nn.LSTM):
            x, *carry = inputs
            y, last = layer.run(x, ps, carry if len(carry) > 1 else carry[0], **masks)
            return [y, *wb.tree_leaves(last)], st
        x = tuple(inputs) if len(inputs) > 1 else inputs[0]
        y, after = layer(x, ps, st, **masks)
        if isinstance(layer, nn.MultiHeadAttention):
            return [y, layer.attention_weights(x, ps, **masks)], after
        return [y], after

    assert_matches(function, case, way)


@pytest.mark.parametrize("way", WAYS)
@cases("functions")
def test_activations_and_losses_match_pytorch(case, way):
    f = getattr(nn, case["name"])
    assert_matches(lambda inputs, ps: ([f(*inputs, **case["options"])], {}), case, way)
