"""What all views have in common."""

import base64
import io
import json
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import ipywidgets
import matplotlib
import pytest

import workbench as wb
from tests.viz.awkward import NAME, VIEWS

#: Not valid as mathematics, so Matplotlib raises if it takes this for some.
AWKWARD = r"$\nonsense{$ 损失"


def dashboard():
    view = wb.viz.Dashboard()
    view.log(1, {AWKWARD: 1.0}, run=AWKWARD)
    return view


def tape():
    return wb.viz.tape(lambda d: 2 * d[AWKWARD], {AWKWARD: 1.0})


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [tape, dashboard])
def test_a_view_is_a_widget_with_a_picture_and_a_text(make):
    view = make()
    data, _ = view._repr_mimebundle_()
    assert isinstance(view, ipywidgets.DOMWidget)
    assert data["application/vnd.jupyter.widget-view+json"]["model_id"] == view.model_id
    assert base64.b64decode(data["image/png"]).startswith(b"\x89PNG")
    assert "损失" in data["text/plain"] == repr(make())


def test_save_takes_its_format_from_the_suffix(tmp_path):
    view = wb.viz.tape(abs, 1.0)
    view.save(tmp_path / "tape.png")
    view.save(str(tmp_path / "tape.svg"))
    assert (tmp_path / "tape.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in (tmp_path / "tape.svg").read_text("utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", VIEWS)
def test_control_characters_are_drawn_as_escapes(make):
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        make(NAME).figure().savefig(picture, format="svg")
    assert r"\x01\x1b" in "".join(ElementTree.fromstring(picture.getvalue()).itertext())


@pytest.mark.filterwarnings("error")
def test_every_format_takes_any_name(tmp_path):
    view = wb.viz.Dashboard()
    view.log(1, {NAME + "\0\ud800\uffff": 1.0}, run=NAME)
    for suffix in ("png", "pdf", "svg", "HTML"):
        view.save(tmp_path / f"view.{suffix}")
    ElementTree.parse(tmp_path / "view.svg")
    assert (tmp_path / "view.HTML").read_text(encoding="utf-8").count("</script>") == 2


def test_the_jupyterlab_extension_is_installed_under_its_name():
    root = Path(__file__).parents[2]
    settings = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    ((source, target),) = settings["tool"]["hatch"]["build"]["targets"]["wheel"][
        "shared-data"
    ].items()
    package = json.loads((root / source / "package.json").read_text())
    assert target == f"share/jupyter/labextensions/{package['name']}"
    assert package["version"] == settings["project"]["version"]


def test_save_takes_a_tilde_for_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    wb.viz.Dashboard().save("~/dashboard.svg")
    assert [file.name for file in tmp_path.iterdir()] == ["dashboard.svg"]


def test_save_refuses_what_it_cannot_write(tmp_path):
    view = wb.viz.Dashboard()
    bad = {tmp_path / "a": "End it in .png", tmp_path / "b/a.png": "no folder", 3: "needs a path"}
    for path, message in bad.items():
        with pytest.raises(wb.WorkbenchError, match=message):
            view.save(path)
    assert list(tmp_path.iterdir()) == []


def test_the_views_load_when_first_used_and_leave_pyplot_alone():
    done = python(
        "import sys, workbench as wb\n"
        "print({'matplotlib', 'IPython', 'ipywidgets'} & set(sys.modules))\n"
        "wb.viz.tape(abs, 1.0).figure(), wb.viz.Dashboard().figure()\n"
        "print('matplotlib.pyplot' in sys.modules)"
    )
    assert done.stdout.split() == ["set()", "False"], done.stderr


def test_without_the_lab_extra_it_says_what_to_install():
    done = python(
        "import sys, workbench as wb\n"
        "sys.modules['anywidget'] = None\n"
        "try: wb.viz\n"
        "except wb.WorkbenchError as error: print(isinstance(error, ImportError), error)"
    )
    assert done.stdout.startswith("True wb.viz needs anywidget."), done.stderr
    assert 'pip install ".[lab]"' in done.stdout
