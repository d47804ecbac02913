import dataclasses

import workbench as wb


@dataclasses.dataclass
class Derived:
    x: float

    def __post_init__(self):
        self.twice = 2 * self.x


@dataclasses.dataclass(slots=True)
class Outer:
    inner: Derived


def test_dataclasses_keep_all_their_attributes():
    mapped = wb.tree_map(lambda x: x + 1, Outer(Derived(1.0)))
    assert (mapped.inner.x, mapped.inner.twice) == (2, 3)


def test_equal_dicts_give_equal_leaves_and_keep_their_order():
    assert wb.tree_leaves({"b": 1, "a": 2}) == wb.tree_leaves({"a": 2, "b": 1}) == [2, 1]
    assert list(wb.tree_map(str, {"b": 1, "a": 2})) == ["b", "a"]


def test_a_tree_and_its_gradient_line_up_either_way():
    tree, gradient = {"w": 1.0, "name": "a"}, {"w": 2.0, "name": None}
    assert wb.tree_map(lambda p, g: p if g is None else p - g, tree, gradient) == {
        "w": -1,
        "name": "a",
    }
    assert wb.tree_map(lambda g, p: p - g, gradient, tree) == {"w": -1, "name": None}
