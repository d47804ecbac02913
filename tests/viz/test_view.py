"""What all views have in common."""

import base64
import subprocess
import sys

import ipywidgets
import pytest

import workbench as wb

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
    assert "<svg" in (tmp_path / "tape.svg").read_text()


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
