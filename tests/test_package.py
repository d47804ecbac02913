import inspect
import tomllib
from pathlib import Path

import workbench as wb


def test_the_version_is_the_distributions():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert wb.__version__ == project["version"]


def test_a_signature_says_that_its_point_is_required():
    assert repr(inspect.signature(wb.hessian).parameters["x"].default) == "<required>"
