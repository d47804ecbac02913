"""Extensions are found by entry point, load on first use, and say what they lack."""

import ast
import os
import pathlib
import re
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest

import workbench as wb
from workbench.core import plugins

ROOT = pathlib.Path(__file__).parents[2]
PAGE = (ROOT / "docs/extensions.md").read_text()


def run(code, *folders, cwd):
    """What `code` prints in a new Python, which also finds the packages in `folders`."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*folders, ROOT]))}
    command = [sys.executable, "-c", "import sys, numpy as np, workbench as wb\n" + code]
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def metadata(name, entry_points):
    lines = [f"{key} = {target}" for key, target in entry_points.items()]
    folder = f"{name.replace('-', '_')}-1.0.dist-info"
    return {
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{folder}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{folder}/entry_points.txt": "\n".join([f"[{plugins.GROUP}]", *lines, ""]),
        f"{folder}/RECORD": "",
    }


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Make this Python find a distribution with these entry points and files."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, entry_points, files=()):
        for path, text in {**metadata(name, entry_points), **dict(files)}.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_text(text)
        monkeypatch.syspath_prepend(tmp_path)  # This also drops the importer's caches.

    return write


def test_the_manuals_extension_installs_and_works(tmp_path):
    (module,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    project = tomllib.loads(re.findall(r"```toml\n(.*?)```", PAGE, re.S)[0])["project"]
    files = metadata(project["name"], project["entry-points"][plugins.GROUP])
    wheel = tmp_path / "workbench_secant-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in {**files, "workbench_secant.py": module}.items():
            archive.writestr(path, text)
    # Python ships with pip as a wheel, which runs as it is, so nothing is downloaded.
    (pip,) = (pathlib.Path(venv.__file__).parents[1] / "ensurepip/_bundled").glob("pip-*.whl")
    options = ["--isolated", "--disable-pip-version-check", "install", "--no-index", "--no-deps"]
    site = tmp_path / "site"
    subprocess.run([sys.executable, pip / "pip", *options, "--target", site, wheel], check=True)

    code = """
print(sorted({"workbench_secant", "jax", "torch", "distributed"} & set(sys.modules)))
print(round(wb.hessian(lambda x: x**3, 2.0, backend=wb.Secant(1e-4)), 3))
from workbench import Secant
print(Secant.__module__)
sys.modules.update(jax=None, torch=None)
print(*(row.backend for row in wb.compare_backends(np.sin, 1.0) if row.disagreement < 1e-8))
"""
    assert run(code, site, cwd=tmp_path) == [
        "[]",
        "12.0",
        "workbench_secant",
        "AutoReverse() AutoReverse(compile=True) AutoForward() AutoFiniteDiff() Secant(step=1e-06)",
    ]


@pytest.mark.parametrize("installed", [True, False], ids=["installed", "source tree"])
@pytest.mark.parametrize(
    ("name", "extra", "needed"),
    [("AutoJax", "jax", "jax"), ("AutoTorch", "torch", "torch"), ("dask", "dask", "distributed")],
)
def test_a_missing_dependency_is_named(monkeypatch, name, extra, needed, installed):
    monkeypatch.delitem(vars(wb), name, raising=False)
    for module in [m for m in sys.modules if m.startswith((f"workbench_{extra}", f"{needed}."))]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, needed, None)
    if not installed:
        monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
        monkeypatch.setitem(sys.modules, f"workbench_{extra}", None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"') as caught:
        getattr(wb, name)
    assert isinstance(caught.value, wb.WorkbenchError)


def test_our_own_entry_points_are_those_of_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ours = plugins.SHIPPED
    assert project["entry-points"][plugins.GROUP] == {name: x.target for name, x in ours.items()}
    assert {x.extra for x in ours.values()} <= project["optional-dependencies"].keys()


def test_anothers_missing_dependency_is_named(offer):
    entry_points = {"Plain": "needy:Plain", "Fancy": "needy:Fancy [gpu]"}
    offer("needy", entry_points, {"needy.py": "import absent_library.part"})
    with pytest.raises(ImportError, match=r"(?s)needs absent_library.*provides absent_library"):
        _ = wb.Plain
    with pytest.raises(ImportError, match=r'pip install "needy\[gpu\]"'):
        _ = wb.Fancy


def test_a_fault_in_an_extension_does_not_pass_for_a_missing_name(offer):
    offer("typo", {"Typo": "math:squirt"})
    with pytest.raises(ImportError, match="squirt"):
        hasattr(wb, "Typo")


def test_one_name_has_one_meaning(offer):
    offer("one", {"Twin": "math:sin", "grad": "math:sin"})
    offer("other", {"Twin": "math:cos"})
    with pytest.raises(ImportError, match="math:cos and math:sin"):
        _ = wb.Twin
    assert wb.grad.__module__.startswith("workbench.")


def test_an_unknown_name_is_no_attribute():
    assert not hasattr(wb, "AutoNothing")


def private_uses(tree):
    """The names of Workbench's that a module imports, or reads off `wb`, and that are not public."""
    modules = "workbench", *(f"workbench.{x}" for x in ("extend", "nn", "optim", "random", "viz"))
    public = {*modules, "workbench.numpy"}
    public |= {f"{m}.{x}" for m in modules for x in __import__(m, fromlist=["_"]).__all__}
    for node in ast.walk(tree):
        used = []
        if isinstance(node, ast.Import):
            used = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            used = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            owner = {"wb": "workbench", "extend": "workbench.extend"}.get(node.value.id)
            used = [f"{owner or node.value.id}.{node.attr}"]
        yield from (x for x in used if x.startswith("workbench.") and x not in public)


def test_extensions_use_public_names_only():
    sneaking = "from workbench.core.op import OPS\nwb.ad.scan\nwb.grad"
    assert len(list(private_uses(ast.parse(sneaking)))) == 2
    files = sorted((ROOT / "extensions").rglob("*.py"))
    assert files
    assert [(f.name, x) for f in files for x in private_uses(ast.parse(f.read_text()))] == []
