import ast
import inspect
import tomllib
from pathlib import Path

import workbench as wb


def test_the_version_is_the_distributions():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert wb.__version__ == project["version"]


def test_a_signature_says_that_its_point_is_required():
    assert repr(inspect.signature(wb.hessian).parameters["x"].default) == "<required>"


def test_no_module_assigns_into_what_it_imports():
    def base(node):
        return base(node.value) if isinstance(node, ast.Attribute) else getattr(node, "id", None)

    root, patches = Path(__file__).parents[1], []
    for file in [*root.glob("workbench/**/*.py"), *root.glob("extensions/**/*.py")]:
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        imported = {(x.asname or x.name).partition(".")[0] for x in nodes if type(x) is ast.alias}
        stores = [x for x in nodes if type(x) is ast.Attribute and type(x.ctx) is ast.Store]
        sets = [x.args[0] for x in nodes if type(x) is ast.Call and base(x.func) == "setattr"]
        patches += [(file.name, ast.unparse(x)) for x in stores + sets if base(x) in imported]
    assert patches == []
