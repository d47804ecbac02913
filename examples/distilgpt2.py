"""Which words of a prompt does a language model's prediction depend on?

This reads the published weights of distilgpt2 with `wb.load`, runs the model in plain NumPy, and
differentiates one token's probability in the prompt's embeddings. It downloads 350 MB, once.

    uv run --with huggingface_hub --with tokenizers examples/distilgpt2.py "The Eiffel Tower is in"
"""

import argparse
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import workbench as wb

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS = 6, 12


def dense(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(x, weights, name):
    x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def softmax(x):
    x = np.exp(x - x.max(axis=-1, keepdims=True))
    return x / x.sum(axis=-1, keepdims=True)


def attention(x, weights, name):
    parts = dense(x, weights, f"{name}.c_attn").reshape(len(x), 3, HEADS, -1)
    queries, keys, values = parts.transpose(1, 2, 0, 3)
    scores = queries @ keys.mT / keys.shape[-1] ** 0.5
    sees = np.tri(len(x), dtype=bool)  # A token sees itself and those before it.
    mixed = softmax(np.where(sees, scores, -np.inf)) @ values
    return dense(mixed.transpose(1, 0, 2).reshape(x.shape), weights, f"{name}.c_proj")


def next_token_probabilities(embeddings, weights):
    x = embeddings + weights["wpe.weight"][: len(embeddings)]
    for i in range(LAYERS):
        x = x + attention(layer_norm(x, weights, f"h.{i}.ln_1"), weights, f"h.{i}.attn")
        hidden = dense(layer_norm(x, weights, f"h.{i}.ln_2"), weights, f"h.{i}.mlp.c_fc")
        x = x + dense(gelu(hidden), weights, f"h.{i}.mlp.c_proj")
    return softmax(weights["wte.weight"] @ layer_norm(x[-1], weights, "ln_f"))


def probability(embeddings, weights, token):
    return next_token_probabilities(embeddings, weights)[token]


def load_weights():
    tensors = wb.load(hf_hub_download(MODEL, "model.safetensors"))
    return {name.removeprefix("transformer."): array for name, array in tensors.items()}


def milliseconds(f, *args):
    """The time of the first call, and the best of five more."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        f(*args)
        times.append(1000 * (time.perf_counter() - start))
    return f"{times[0]:6.0f} ms at first, then {min(times[1:]):4.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The White House is in the city of")
    prompt = parser.parse_args().prompt
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    weights, tokens = load_weights(), tokenizer.encode(prompt).ids
    if not 0 < len(tokens) <= len(weights["wpe.weight"]):
        parser.error(f"give a prompt of 1 to {len(weights['wpe.weight'])} tokens")
    embeddings = weights["wte.weight"][tokens]
    best = np.argmax(next_token_probabilities(embeddings, weights))
    args = embeddings, weights, best

    value, gradient = wb.value_and_grad(probability)(*args)
    print(f"The next token is {tokenizer.decode([best])!r}, with probability {value:.4f}.")
    print("The norm of its gradient in each token's embedding:")
    for token, size in zip(tokens, np.linalg.norm(gradient, axis=1), strict=True):
        print(f"  {tokenizer.decode([token])!r:>12} {size:.4f}")

    # Central differences along the gradient give its norm. They need float64.
    exact = wb.tree_map(np.float64, weights)
    step = 1e-5 * np.float64(gradient) / np.linalg.norm(gradient)
    up, down = (probability(embeddings + sign * step, exact, best) for sign in (1, -1))
    print(f"In all {np.linalg.norm(gradient):.5f}; by finite differences {(up - down) / 2e-5:.5f}.")

    print("NumPy, the value alone", milliseconds(probability, *args))
    print("grad                  ", milliseconds(wb.grad(probability), *args))
    print("jit(grad)             ", milliseconds(wb.jit(wb.grad(probability)), *args))


if __name__ == "__main__":
    main()
