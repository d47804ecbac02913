"""No run goes on, or fails, without the user being able to see it."""

import pytest
from jupyter_client.manager import start_new_kernel

import workbench as wb
from tests.training.bowl import fit, paused_at, start


def test_runs_lists_those_that_are_going_or_paused():
    before, seen = wb.runs(), []
    paused = paused_at(2)
    blocking = fit(start(), 1, lambda run: seen.extend(wb.runs()))
    assert (seen, wb.runs()) == ([*before, paused, blocking], [*before, paused])
    paused.stop()
    assert wb.runs() == before


@pytest.mark.filterwarnings("ignore")
def test_a_background_run_that_fails_says_so(capsys):
    run = fit(start(), 5, wb.every(2, lambda run: 1 / 0), background=True)
    with pytest.raises(ZeroDivisionError):
        run.wait(60)
    said = capsys.readouterr().err
    assert "failed at step 2" in said and "ZeroDivisionError: division by zero" in said
    assert wb.runs(ended=True)[-1] is run


class Notebook:
    """Runs cells in a real kernel, with the ids that JupyterLab gives them."""

    def __init__(self, client):
        self.client = client

    def send(self, code, **metadata):
        content = {"code": code, "silent": False, "stop_on_error": True}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        return request["header"]["msg_id"]

    def run(self, code, **metadata):
        """The text of all that the kernel shows until the cell has ended."""
        request, texts = self.send(code, **metadata), []
        while True:
            message = self.client.get_iopub_msg(timeout=60)
            content = message["content"]
            assert message["msg_type"] != "error" or content["ename"] == "KeyboardInterrupt", (
                content
            )
            texts.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            is_ours = message["parent_header"].get("msg_id") == request
            if is_ours and content.get("execution_state") == "idle":
                return "".join(texts)

    def status_of(self, request):
        while (reply := self.client.get_shell_msg(timeout=60))["parent_header"][
            "msg_id"
        ] != request:
            pass
        return reply["content"]["status"]


@pytest.fixture(scope="module")
def kernel(request):
    manager, client = start_new_kernel(cwd=request.config.rootpath)
    Notebook(client).run("import signal, workbench as wb\nfrom tests.training.bowl import *")
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def notebook(kernel):
    yield (notebook := Notebook(kernel))
    notebook.run(STOP)


STOP = "for each in wb.runs(): each.stop(); each.wait()"
TRAIN = "run = fit(start(), 9, wb.every(2, lambda run: run.pause()), {}, background=True)"
EARLIER = "An earlier background run is still"


@pytest.mark.parametrize("view", ["progress=True", "wb.viz.Dashboard()"])
def test_a_run_whose_cell_is_run_again_is_shown_again(view, notebook):
    assert "background run" not in notebook.run(TRAIN.format(view), cellId="train")
    assert "background run" not in notebook.run("fit(start(), 1)", cellId="other")
    assert notebook.run(TRAIN.format(view), cellId="train").count(EARLIER) == 1
    assert notebook.run("pass", cellId="other") == ""
    assert notebook.run("pass", cellId="other", deletedCells=["train"]).count(EARLIER) == 2
    assert notebook.run(STOP, cellId="last").count("has ended: <Run stopped") == 2
    assert notebook.run("run in wb.runs(ended=True)") == "True"


def test_a_run_is_shown_when_its_dashboard_goes_or_it_never_had_one(notebook):
    make = "dashboard = wb.viz.Dashboard(); dashboard"
    notebook.run(make, cellId="dashboard")
    for _ in range(2):
        assert "background run" not in notebook.run(TRAIN.format("dashboard"), cellId="train")
    assert notebook.run(make, cellId="dashboard").count(EARLIER) == 2
    assert "A background run is still" in notebook.run(TRAIN.format("progress=False"), cellId="new")


def test_without_cell_ids_each_new_run_shows_the_earlier_ones(notebook):
    code = "for _ in range(2): " + TRAIN.format("progress=True")
    assert [notebook.run(code).count(EARLIER) for _ in range(2)] == [0, 2]


def test_an_interrupt_stops_a_sweep_and_the_queued_cells(notebook):
    interrupt = "wb.every(3, lambda run: signal.raise_signal(signal.SIGINT))"
    sweep = f"for lr in 0.25, 0.5: run = fit(start(lr), 9, {interrupt})"
    requests = [notebook.send(code) for code in (sweep, "lr = None")]
    assert list(map(notebook.status_of, requests)) == ["error", "aborted"]
    shown = notebook.run("lr, wb.runs(ended=True)[-1].state.parameters")
    assert shown.endswith("(0.25, array([1.]))")
