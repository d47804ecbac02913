"""Reads the cards of a nested view as a student does, and evaluates each line with NumPy."""

import itertools
import re

import numpy as np

#: A number is shown to four digits.
ROUNDING = 5.1e-4
NAME = r"(?<![\w.])(?:[d∂][₀-₉]+)*[^\W\d]\w*(?:\['\w+'\])*(?![\w(=])"
WORDS = {"True", "False", "None", "inf", "nan"}


class Keys:
    def __getitem__(self, key):
        return key


def _written(x, part, key, add=0):
    x = np.array(x)
    x[key] = add * x[key] + part
    return x


FUNCTIONS = {
    **{name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)},
    **{name: getattr(np, name) for name in ("sum", "max", "min", "where", "cumsum", "inf", "nan")},
    **{name: getattr(np, name) for name in ("transpose", "broadcast_to", "float64", "bool")},
    "reshape": lambda x, shape: np.reshape(x, shape),
    "astype": lambda x, dtype: np.asarray(x, dtype),
    "stack": lambda *xs: np.stack(xs),
    "concatenate": lambda *xs, axis: np.concatenate(xs, axis),
    "keys": Keys(),
}
#: These are not NumPy's, so the page must define them.
DEFINED_FUNCTIONS = {
    "sech_squared": lambda x: np.cosh(x) ** -2.0,
    "stop_gradient": lambda x: x,
    "recompute": lambda x: x,
    "root": np.sqrt,
    "strong_multiply": lambda x, y: np.where((x == 0) | (y == 0), 0, x * y),
    "masked_multiply": lambda m, x, y: np.where(m | ((x != 0) & (y != 0)), x * y, 0),
    "share": lambda x, y: (x > y) + 0.5 * (x == y),
    "assign": _written,
    "add_at": lambda x, part, key: _written(x, part, key, 1),
}


def names_in(text):
    return set(re.findall(NAME, re.sub(r"dtype=\w+", "", text))) - WORDS


def read(value):
    """The name in a card's `value`, its numbers or None, and the levels of its batch axes."""
    name, sign, numbers, levels = re.fullmatch(
        r"(\S+)( =|:) (.*?)(?:, one for each example of level (.*))?", value
    ).groups()
    is_shown = sign == " ="
    array = np.array(eval(numbers, {"inf": np.inf, "nan": np.nan})) if is_shown else None
    if is_shown and array.dtype != bool:
        array = array.astype(float)
    return name, array, levels.split(" and ") if levels else []


def is_true(left, right, numbers):
    """Whether the sides are equal, for some numbers that round to those that are shown."""
    variables = {name: f"_{i}" for i, name in enumerate(numbers)}
    code = re.sub(NAME, lambda found: variables.get(found[0], found[0]), right)
    code = compile(code.replace("key=", "key=keys"), "<card>", "eval")
    given = {variables[name]: x for name, x in numbers.items()}

    def value(**changed):
        return np.asarray(eval(code, FUNCTIONS | DEFINED_FUNCTIONS | given | changed), float)

    found, shown = value(), numbers[left]
    if found.shape != shown.shape:
        return False
    room = 3 * ROUNDING * np.abs(shown) + 1e-13
    if np.all((np.abs(found - shown) <= room) | (found == shown)):
        return True
    for name, x in given.items():
        for at in np.ndindex(x.shape) if x.dtype != bool else ():
            moved = np.array(x)
            moved[at] *= 1 + ROUNDING
            room = room + 1.5 * np.abs(value(**{name: moved}) - found)
    both_nan = np.isnan(found) & np.isnan(shown)
    return np.all((np.abs(found - shown) <= room) | (found == shown) | both_nan)


@np.errstate(all="ignore")
def holds_for_each_example(left, right, values):
    sizes = {}
    for x, levels in values.values():
        sizes |= zip(levels, x.shape, strict=False)
    for indices in itertools.product(*map(range, sizes.values())):
        at = dict(zip(sizes, indices, strict=True))
        numbers = {name: x[(*map(at.get, levels), ...)] for name, (x, levels) in values.items()}
        if not is_true(left, right, numbers):
            return False
    return True


def check_cards(variant, calls=()):
    """Check all the cards of a run. Gives each name's numbers, and a count of the true lines."""
    shown, meanings, count = {}, {}, 0
    for path in variant.operator_paths:
        lines = [(card, x) for card in path.cards for x in (card.formula, *card.equations)]
        sides = [(card, *line.split(" = ")) for card, line in lines if " = " in line]
        defined = {x.name for x in path.definitions}.union(*(names_in(x[1]) for x in sides))
        for each in path.definitions:
            meaning = each.meaning.split(";")[0]
            assert meanings.setdefault(each.name, meaning) == meaning, each
            for other in re.findall(
                r"(?:tangent of|adjoint of|terms? of|stands for) (\S+)", meaning
            ):
                assert other in defined, each
        for card in path.cards:
            values = {name: rest for name, *rest in map(read, card.values)}
            formula = re.sub(r"^rule of (the rule of .*)?", "", card.formula)
            assert names_in(formula) <= set(values) <= defined, card
            assert all(x in card.note for x in card.equations), card
            assert set(re.findall(r"(\w+)\(", card.formula)) & set(DEFINED_FUNCTIONS) <= defined
            for name, (x, _) in values.items():
                np.testing.assert_array_equal(x, shown.setdefault(name, x), f"{name} in {card}")
            if not card.level and not card.note.startswith(("float", "bool")):
                written = read(f"y = {card.note}")[1]
                np.testing.assert_array_equal(written, shown[card.formula.split(" = ")[0]])
        for card, left, right in sides:
            assert not names_in(left) & names_in(right), card
            values = {name: rest for name, *rest in map(read, card.values)}
            values = {name: values[name] for name in names_in(f"{left} = {right}")}
            if not right.startswith(calls) and all(x is not None for x, _ in values.values()):
                assert holds_for_each_example(left, right, values), card
                count += 1
    return shown, count
