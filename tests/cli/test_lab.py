import errno
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from jupyterlab.labapp import LabApp

from tests.cli.session import serving
from workbench.cli import course
from workbench.cli.main import main

ON_THE_TOUR = "--LabApp.default_url=/lab/tree/01_tour.ipynb"


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """The arguments that JupyterLab would have been started with."""
    arguments = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.environ["PATH"])  # so that it is put back
    monkeypatch.setattr(LabApp, "launch_instance", arguments.extend)
    return arguments


@pytest.mark.parametrize(
    ("line", "folder", "options"),
    [
        ("", "workbench-course", []),
        ("mine --no-browser", "mine", ["--no-browser"]),
        ("--no-browser mine", "mine", ["--no-browser"]),
        ("--port 8890", "workbench-course", ["--port=8890"]),
        ("--port=8890 -y a/b --allow-root", "a/b", ["--port=8890", "-y", "--allow-root"]),
        ("--ServerApp.base_url /a/ build", "build", ["--ServerApp.base_url=/a/"]),
        ("-- -odd", "-odd", []),
        ("~/mine", "home/mine", []),
    ],
)
def test_the_folder_is_told_from_the_options(
    launched, tmp_path, monkeypatch, line, folder, options
):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    assert main(["lab", *line.split()]) == 0
    assert launched[0] == str(tmp_path / folder) and launched[2:] == [ON_THE_TOUR, *options]
    assert (tmp_path / folder / course.TOUR).is_file()


def test_the_default_folder_does_not_nest(launched, tmp_path, monkeypatch):
    (tmp_path / "workbench-course").mkdir()
    monkeypatch.chdir("workbench-course")
    main(["lab"])
    assert launched[0] == str(tmp_path / "workbench-course")


def test_our_options_give_way(launched):
    main(["lab", "--ServerApp.default_url", "/lab"])
    assert [word for word in launched if "default_url" in word] == ["--ServerApp.default_url=/lab"]


def test_a_tour_that_is_no_file_is_not_opened(launched):
    Path(course.TOUR).symlink_to("nowhere")
    assert main(["lab", "."]) == 0
    assert launched and ON_THE_TOUR not in launched


def test_it_says_what_it_copied_and_what_it_kept(launched, tmp_path, capsys):
    main(["lab", "."])
    first = capsys.readouterr().out
    main(["lab", "."])
    assert first.startswith(f"Copied to {tmp_path}:\n") and "Kept" not in first
    assert all(path.name in first for path in course.notebooks())
    assert capsys.readouterr().out == first.replace("Copied to", "Kept as they are in")


def refusal(arguments, launched, capsys):
    assert main(["lab", *arguments]) == 1
    assert launched == []
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("file", "file is not a folder"),
        ("link", "link is not a folder"),
        ("file/below", "Cannot write the course to"),
        ("x" * 300, "Cannot write the course to"),
        ("one two", "Name one folder, not 2: one, two."),
        ("--port", "no option --port without a value"),
        ("--no-browsr --port 1", "no option --no-browsr without"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_arguments_get_one_line(launched, capsys, line, said):
    Path("file").write_text("mine")
    Path("link").symlink_to("nowhere")
    assert said in refusal(line.split(), launched, capsys)
    assert sorted(os.listdir()) == ["file", "link"] and Path("file").read_text() == "mine"


def test_an_unwritable_folder_gets_one_line(launched, capsys, monkeypatch):
    def denied(*_):  # A folder's mode would not stop root.
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(course, "_create", denied)
    assert refusal([], launched, capsys).endswith("Permission denied. Name another folder.")


@pytest.mark.parametrize("module", ["jupyterlab", "anywidget"])
def test_a_missing_extra_gets_one_line(launched, capsys, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    line = refusal([], launched, capsys)
    assert module in line and line.endswith('pip install ".[lab]"')
    assert os.listdir() == []


@pytest.mark.skipif(os.name == "nt", reason="needs a terminal and signals")
def test_it_serves_the_tour_with_this_python_until_ctrl_c(tmp_path):
    stranger = tmp_path / "data" / "kernels" / "python3"
    stranger.mkdir(parents=True)
    spec = {"argv": ["false"], "display_name": "Another environment", "language": "python"}
    (stranger / "kernel.json").write_text(json.dumps(spec))
    keyboard, terminal = os.openpty()
    command = [sys.executable, "-m", "workbench", "lab"]
    env = {"JUPYTER_PREFER_ENV_PATH": "0"}
    with serving(command, tmp_path, cwd=tmp_path, env=env, stdin=terminal) as session:
        assert session.first_page() == "/lab/tree/01_tour.ipynb"
        assert session.api("contents/01_tour.ipynb")["content"]["cells"]
        assert "Another" not in json.dumps(session.api("kernelspecs"))
        assert session.printed_by("import sys; print(sys.prefix)") == f"{sys.prefix}\n"
        session.process.send_signal(signal.SIGINT)
        session.wait_for("Shut down this Jupyter server")
        assert session.stop(signal.SIGINT) == 0
    assert "Shutting down 1 kernel" in session.log.read_text()
    os.close(keyboard)
    os.close(terminal)
