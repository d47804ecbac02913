"""Writes tests/nn/reference.json: what PyTorch gives for layers, activations and losses.

Run it with a Python that has PyTorch; it does not import Workbench. All arrays are float64, in
Workbench's layout. They are rearranged for PyTorch's modules inside its autograd graph, so the
gradients come back in Workbench's layout too.
"""

import json
import pathlib

import numpy as np
import torch
import torch.nn.functional as F

FILE = pathlib.Path(__file__).parents[1] / "tests" / "nn" / "reference.json"
torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
rng = np.random.default_rng(0)


def draw(*shape):
    """Numbers with few digits, to keep the file small. No two are equal, so no maximum ties."""
    return torch.tensor(rng.choice(np.arange(-1500, 1501) / 1000, shape, replace=False))


def arrays(**shapes):
    return {name: draw(*shape) for name, shape in shapes.items()}


def plain(tree):
    if isinstance(tree, dict):
        return {name: plain(part) for name, part in tree.items()}
    if isinstance(tree, list | tuple):
        return [plain(part) for part in tree]
    if isinstance(tree, torch.Tensor):
        return plain(tree.tolist())
    return float(f"{tree:.13g}") if isinstance(tree, float) else tree


def measured(function, inputs, ps):
    """The outputs of ``function(inputs, ps)``, and its gradients for random cotangents."""
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    leaves = [*floats, *(p.requires_grad_() for p in ps.values())]
    outputs = function(inputs, ps)
    cotangents = [draw(*y.shape) for y in outputs]
    gradients = torch.autograd.grad(outputs, leaves, cotangents)
    return {
        "inputs": inputs,
        "ps": ps,
        "outputs": outputs,
        "cotangents": cotangents,
        "input_gradients": gradients[: len(floats)],
        "gradients": dict(zip(ps, gradients[len(floats) :], strict=True)),
    }


def case(name, args, options, function, inputs, ps=None, **more):
    made = {"name": name, "args": args, "options": options, **more}
    return plain(made | measured(function, inputs, ps or {}))


def call(module, weights, *args, **options):
    assert weights.keys() == dict(module.named_parameters()).keys()
    return torch.func.functional_call(module, weights, args, options)


def dense(shape, n_out, bias):
    def function(inputs, ps):
        return [F.linear(inputs[0], ps["weight"].T, ps.get("bias"))]

    ps = arrays(weight=(shape[-1], n_out)) | (arrays(bias=(n_out,)) if bias else {})
    return case("Dense", [shape[-1], n_out], {"bias": bias}, function, [draw(*shape)], ps)


def embedding():
    def function(inputs, ps):
        return [F.embedding(inputs[0], ps["weight"])]

    indices = torch.tensor([[0, 3, 3], [1, 0, 3]])
    return case("Embedding", [4, 2], {}, function, [indices], arrays(weight=(4, 2)))


def conv(shape, n_out, kernel, pad_first=(), **options):
    """`pad_first` has the widths for F.pad, where PyTorch's convolution cannot pad so."""
    axes, n_in = len(kernel), shape[-1]
    theirs = {
        k: v for k, v in options.items() if k != "bias" and not (pad_first and k == "padding")
    }

    def function(inputs, ps):
        x = F.pad(inputs[0].movedim(-1, 1), pad_first)
        weight = ps["weight"].permute(axes + 1, axes, *range(axes))
        return [getattr(F, f"conv{axes}d")(x, weight, ps.get("bias"), **theirs).movedim(1, -1)]

    ps = arrays(weight=(*kernel, n_in // options.get("groups", 1), n_out))
    ps |= arrays(bias=(n_out,)) if options.get("bias", True) else {}
    return case("Conv", [n_in, n_out, kernel], options, function, [draw(*shape)], ps)


def pools(shape, kernel, **options):
    for name, theirs in (("MaxPool", "max_pool"), ("MeanPool", "avg_pool")):

        def function(inputs, ps, theirs=theirs):
            pool = getattr(F, f"{theirs}{len(shape) - 2}d")
            return [pool(inputs[0].movedim(-1, 1), kernel, **options).movedim(1, -1)]

        yield case(name, [kernel], options, function, [draw(*shape)])


def renamed(ps):
    return {"weight" if name == "scale" else name: p for name, p in ps.items()}


def batch_norms(shape, **options):
    """Two steps in training mode, and then one in test mode."""
    features = shape[-1]
    module = (torch.nn.BatchNorm2d if len(shape) == 4 else torch.nn.BatchNorm1d)(
        features, **options
    )
    ps = arrays(scale=(features,), bias=(features,)) if module.affine else {}

    def function(inputs, ps):
        return [call(module, renamed(ps), inputs[0].movedim(-1, 1)).movedim(1, -1)]

    def states():
        statistics = {"running_mean": module.running_mean, "running_var": module.running_var}
        return plain(statistics | {"training": module.training})

    for training in (True, True, False):
        module.train(training)
        made = case("BatchNorm", [features], options, function, [draw(*shape)], ps, st=states())
        yield made | {"new_st": states()}


def layer_norm(shape, features, affine=True, **options):
    def function(inputs, ps):
        return [F.layer_norm(inputs[0], features, ps.get("scale"), ps.get("bias"), **options)]

    ps = arrays(scale=features, bias=features) if affine else {}
    return case("LayerNorm", [features], options | {"affine": affine}, function, [draw(*shape)], ps)


def recurrent(name, bias=True, reverse=False, lengths=None):
    """From a given carry. The inputs are x and the carry, and the outputs y and the last carry."""
    batch, time, n_in, hidden = 2, 4, 2, 3
    width = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[name]
    module = getattr(torch.nn, name)(n_in, hidden, bias=bias, batch_first=True, bidirectional=True)
    ps = arrays(weight=(n_in, width), hidden_weight=(hidden, width))
    if bias:
        ps |= arrays(bias=(width,)) | (arrays(hidden_bias=(hidden,)) if name == "GRU" else {})

    def function(inputs, ps):
        weights = {"weight_ih_l0": ps["weight"].T, "weight_hh_l0": ps["hidden_weight"].T}
        if bias:  # PyTorch's second bias only adds to the first, but for the GRU's last gate.
            inner = ps.get("hidden_bias", torch.zeros(0))
            weights |= {
                "bias_ih_l0": ps["bias"],
                "bias_hh_l0": F.pad(inner, (width - len(inner), 0)),
            }
        weights |= {f"{key}_reverse": value for key, value in weights.items()}
        x, *carry = inputs
        carry = [torch.stack([part, part]) for part in carry]
        if lengths:
            x = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        y, last = call(module, weights, x, tuple(carry) if name == "LSTM" else carry[0])
        if lengths:
            y, _ = torch.nn.utils.rnn.pad_packed_sequence(y, True, total_length=time)
        direction = int(reverse)
        last = [part[direction] for part in (last if name == "LSTM" else [last])]
        return [y.chunk(2, -1)[direction], *last]

    inputs = [draw(batch, time, n_in), *(draw(batch, hidden) for _ in range(1 + (name == "LSTM")))]
    masks = {"mask": torch.arange(time) < torch.tensor(lengths)[:, None]} if lengths else {}
    options = {"bias": bias, "reverse": reverse}
    return case(name, [n_in, hidden], options, function, inputs, ps, masks=masks)


def attention(shapes, mask=None, key_mask=None, causal=False, bias=True):
    (batch, queries, features), heads = shapes[0], 2
    sizes = [shape[-1] for shape in (shapes + shapes[-1:] * 2)[:3]]
    roles = ("query", "key", "value")
    module = torch.nn.MultiheadAttention(
        features, heads, bias=bias, kdim=sizes[1], vdim=sizes[2], batch_first=True
    )
    ps = {}
    for role, size in zip((*roles, "output"), (*sizes, features), strict=True):
        ps[f"{role}_weight"] = draw(size, features)
        ps |= {f"{role}_bias": draw(features)} if bias else {}
    allowed = torch.ones(queries, queries, dtype=bool).tril() if causal else mask
    if allowed is not None and allowed.ndim > 2:
        allowed = allowed.reshape(batch, -1, *allowed.shape[-2:])
        allowed = allowed.expand(-1, heads, -1, -1).flatten(0, 1)

    def function(inputs, ps):
        weights = {f"{role[0]}_proj_weight": ps[f"{role}_weight"].T for role in roles}
        if len(set(sizes)) == 1:
            weights = {"in_proj_weight": torch.cat(list(weights.values()))}
        weights["out_proj.weight"] = ps["output_weight"].T
        if bias:
            weights["in_proj_bias"] = torch.cat([ps[f"{role}_bias"] for role in roles])
            weights["out_proj.bias"] = ps["output_bias"]
        # PyTorch's masks are True where attention is forbidden.
        forbidden = {"attn_mask": allowed, "key_padding_mask": key_mask}
        forbidden = {name: ~given for name, given in forbidden.items() if given is not None}
        return list(call(module, weights, *(inputs + inputs[-1:] * 2)[:3], **forbidden,
                         average_attn_weights=False))  # fmt: skip

    options = {"causal": causal, "bias": bias, "key_features": sizes[1], "value_features": sizes[2]}
    masks = {k: v for k, v in (("mask", mask), ("key_mask", key_mask)) if v is not None}
    inputs = [draw(*shape) for shape in shapes]
    return case("MultiHeadAttention", [features, heads], options, function, inputs, ps, masks=masks)


def random_mask(*shape):
    """Each query may attend at least to the first key."""
    return torch.tensor((rng.random(shape) < 0.5) | (np.arange(shape[-1]) == 0))


def layers():
    yield from (dense((2, 2, 3), 2, True), dense((2, 3), 2, False), embedding())
    yield conv((2, 6, 2), 3, [3])
    yield conv((2, 9, 2), 2, [3], stride=2, padding=2, dilation=2, bias=False)
    yield conv((1, 5, 2), 2, [4], padding="same")
    yield conv((1, 5, 1), 2, [3], (2, 0), padding=[[2, 0]])
    yield conv((2, 4, 4, 2), 2, [3, 3], padding="same")
    yield conv((1, 3, 3, 2), 3, [1, 1], stride=2)
    yield conv((1, 5, 6, 2), 2, [2, 3], stride=[1, 2], padding=[0, 1], dilation=[2, 1])
    yield conv((1, 4, 5, 1), 2, [3, 3], (1, 1, 0, 1), stride=2, padding="same")
    yield conv((1, 3, 3, 1), 2, [2, 2], (0, 2, 1, 0), padding=[[1, 0], [0, 2]])
    yield conv((2, 3, 3, 4), 6, [2, 2], groups=2, padding="valid")
    yield conv((1, 3, 4, 3), 3, [3, 2], groups=3, padding=1, stride=2)
    yield conv((1, 3, 4, 3, 2), 2, [2, 3, 2], stride=[1, 2, 1], padding=[0, 1, 0])
    yield from pools((2, 7, 2), 3)
    yield from pools((1, 5, 4, 2), 2)
    yield from pools((1, 4, 5, 2), [3, 2], stride=[2, 1], padding=[1, 0])
    yield from pools((1, 3, 3, 3, 1), 2, stride=2, padding=1)
    yield from batch_norms((4, 3))
    yield from batch_norms((2, 2, 3, 2), momentum=0.3, eps=0.01)
    yield from batch_norms((1, 3, 2), affine=False)
    yield from (layer_norm((2, 2, 4), [4]), layer_norm((2, 2, 3), [2, 3], eps=0.1))
    yield layer_norm((2, 3), [3], affine=False)
    for name in ("RNN", "GRU", "LSTM"):
        yield recurrent(name)
        yield recurrent(name, bias=False, reverse=True, lengths=[2, 4])
    yield recurrent("LSTM", lengths=[3, 1])
    yield attention([(2, 3, 4)])
    yield attention([(2, 3, 4)], causal=True, key_mask=random_mask(2, 3), bias=False)
    yield attention([(2, 2, 4), (2, 3, 4)], mask=random_mask(2, 3))
    yield attention([(2, 2, 4), (2, 3, 2)], mask=random_mask(2, 2, 3))
    yield attention([(2, 2, 4), (2, 3, 3), (2, 3, 1)], mask=random_mask(2, 2, 2, 3))


def activations():
    table = [
        *((name, {}, getattr(F, name)) for name in ("relu", "sigmoid", "tanh", "silu", "mish")),
        *((name, {}, getattr(F, name)) for name in ("elu", "selu", "gelu", "leaky_relu")),
        ("softplus", {}, lambda x: F.softplus(x, threshold=100)),
        ("log_sigmoid", {}, F.logsigmoid),
        ("gelu", {"approximate": True}, lambda x: F.gelu(x, approximate="tanh")),
        ("elu", {"alpha": 0.5}, lambda x: F.elu(x, 0.5)),
        ("leaky_relu", {"negative_slope": 0.2}, lambda x: F.leaky_relu(x, 0.2)),
        ("softmax", {}, lambda x: F.softmax(x, -1)),
        ("log_softmax", {}, lambda x: F.log_softmax(x, -1)),
    ]
    for name, options, f in table:
        x = torch.tensor([-40, -4, -0.7, 0, 0.3, 2.5, 40])
        yield case(name, [], options, lambda inputs, ps, f=f: [f(*inputs)], [x])


def losses():
    def loss(name, f, target, **options):
        def function(inputs, ps):
            return [f(*inputs, **options)]

        return case(name, [], options, function, [2 * draw(3, 4), target])

    def kl(logits, target):
        return F.kl_div(F.log_softmax(logits, -1), target, reduction="batchmean")

    def chances():
        return torch.softmax(draw(3, 4), -1)

    for reduction in ("mean", "sum", "none"):
        yield loss("mse", F.mse_loss, draw(3, 4), reduction=reduction)
        yield loss("cross_entropy", F.cross_entropy, torch.tensor([3, 0, 1]), reduction=reduction)
    yield loss("mae", F.l1_loss, draw(3, 4))
    yield loss("huber", F.huber_loss, draw(3, 4))
    yield loss("huber", F.huber_loss, draw(3, 4), delta=2.5)
    yield loss("binary_cross_entropy", F.binary_cross_entropy_with_logits, chances())
    yield loss("binary_cross_entropy", F.binary_cross_entropy_with_logits, 1.0 * (draw(3, 4) > 0))
    yield loss("cross_entropy", F.cross_entropy, torch.tensor([3, 0, 1]), label_smoothing=0.2)
    yield loss("cross_entropy", F.cross_entropy, chances(), label_smoothing=0.1)
    yield loss("kl_divergence", kl, chances())


if __name__ == "__main__":
    parts = [f'"pytorch": "{torch.__version__}"']
    for name, cases in (("layers", layers()), ("functions", [*activations(), *losses()])):
        lines = ",\n".join(json.dumps(each, separators=(",", ":")) for each in cases)
        parts.append(f'"{name}": [\n{lines}\n]')
    FILE.write_text("{\n" + ",\n".join(parts) + "\n}\n")
