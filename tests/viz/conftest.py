"""A real JupyterLab on 127.0.0.1, and Chromium to drive it, for the tests marked `browser`."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
PATIENCE = 90  # seconds; a wait ends as soon as it is met
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
#: All that JupyterLab logs with an empty notebook. This one comes if a kernel ends while it is asked.
JUPYTERLABS_OWN_ERRORS = ("Could not restore the debugger state",)


class Tab:
    """One browser tab. It notes each error in the page, and each request that is not under `url`."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.errors, self.outside = [], []
        page.on("pageerror", lambda error: self._note(f"{error.message}\n{error.stack}"))
        page.on("console", self._note_console)
        page.on("request", self._note_request)

    def _note_request(self, request):
        if not request.url.startswith((self.url, "blob:", "data:")):
            self.outside.append(request.url)

    def _note_console(self, message):
        if message.type == "error":
            self._note(f"{message.text}\n{message.location['url']}")

    def _note(self, text):
        if not text.startswith(JUPYTERLABS_OWN_ERRORS):
            self.errors.append(text)


class Lab(Tab):
    def __init__(self, page, url, token, folder):
        super().__init__(page, url)
        self.token, self.folder = token, folder

    def visit(self, path):
        self.page.goto(f"{self.url}{path}?token={self.token}")
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def open_cells(self, *cells):
        name = f"{secrets.token_hex(4)}.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3"}
        notebook = nbformat.v4.new_notebook(
            cells=list(map(nbformat.v4.new_code_cell, cells)), metadata={"kernelspec": kernel}
        )
        nbformat.write(notebook, self.folder / name)
        self.visit(f"lab/workspaces/{Path(name).stem}/tree/{name}")

    def start(self, command, **arguments):
        """Start one of JupyterLab's commands, without waiting for it."""
        self.page.evaluate(
            "(call) => { jupyterapp.commands.execute(...call) }", [command, arguments]
        )

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")

    def shut_down_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    def use_theme(self, name):
        self.start("apputils:change-theme", theme=name)
        self.page.locator(f'body[data-jp-theme-name="{name}"]').wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """`jupyter lab notebooks` on a copy of the notebooks, with the settings of a clone."""
    home = tmp_path_factory.mktemp("jupyter")
    shutil.copytree(ROOT / "notebooks", home / "notebooks")
    (home / "config").mkdir()
    shutil.copy(ROOT / "tools" / "jupyter_lab_config.py", home / "config")
    shutil.copytree(ROOT / "workbench/viz/labextension", home / "data/labextensions/ad-workbench")
    for name, values in SETTINGS.items():
        file = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    folders = {f"JUPYTER_{kind.upper()}_DIR": home / kind for kind in ("config", "data", "runtime")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", "notebooks", *options],
            cwd=home,
            env={**os.environ, **folders, "IPYTHONDIR": home / "ipython", "JUPYTER_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in (said := (home / "log").read_text()):
            assert process.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.1)
        (info,) = (home / "runtime").glob("jpserver-*.json")
        yield json.loads(info.read_text())["url"], token, home / "notebooks"
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()


@pytest.fixture(scope="session")
def browser():
    from playwright import sync_api

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
    assert path, "The browser tests need chromium on PATH."
    sync_api.expect.set_options(timeout=PATIENCE * 1000)
    with sync_api.sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        chromium = playwright.chromium.launch(executable_path=path, args=flags)
        # One context for all tests, so that JupyterLab's scripts are fetched once.
        yield chromium.new_context(viewport={"width": 1400, "height": 1000})
        chromium.close()


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def lab(server, browser):
    page = browser.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    lab = Lab(page, *server)
    yield lab
    errors = list(lab.errors)  # Ending the kernels cuts JupyterLab's own requests short.
    page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")
    page.close()
    assert errors == []
    assert lab.outside == []


@pytest.fixture
def saved(browser, tmp_path):
    """Saves a view as a page and opens that file. It gives the view's outermost element."""
    page = browser.new_page()
    tab = Tab(page, tmp_path.as_uri())

    def open_saved(view):
        path = tmp_path / f"{secrets.token_hex(4)}.html"
        view.save(path)
        page.goto(path.as_uri())
        root = page.locator(".wb-view")
        root.wait_for()
        return root

    yield open_saved
    page.close()
    assert tab.errors == []
    assert tab.outside == []
