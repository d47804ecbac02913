"""Starts a command that serves JupyterLab on 127.0.0.1, and asks it what a browser would.

The install and Binder checks in .ci use it too, in environments that have no pytest.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request

import websocket

PATIENCE = 120  # seconds; a wait ends as soon as it is met
OPTIONS = ["--no-browser", "--allow-root", "--ip", "127.0.0.1"]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Session:
    def __init__(self, process, url, token, log):
        self.process, self.url, self.token, self.log = process, url, token, log

    def _ask(self, path, data=None):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(self.url + path, data, headers)
        return _direct.open(request, timeout=PATIENCE)

    def first_page(self):
        """The path at which a visit to the bare address ends."""
        with self._ask("") as page:
            assert b"jupyter-config-data" in page.read()
            return urllib.parse.urlsplit(page.url).path

    def api(self, path, data=None):
        with self._ask(f"api/{path}", data and json.dumps(data).encode()) as answer:
            return json.load(answer)

    def printed_by(self, code):
        """Run code in a new kernel of the kind that the course's notebooks name."""
        kernel = self.api("kernels", {"name": "python3"})["id"]
        address = f"ws{self.url[4:]}api/kernels/{kernel}/channels?token={self.token}"
        header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
        request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        channel = websocket.create_connection(address, PATIENCE, http_no_proxy=["127.0.0.1"])
        with contextlib.closing(channel):
            channel.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
            printed = ""
            while True:
                message = json.loads(channel.recv())
                if message["parent_header"].get("msg_id") == "1":
                    content = message["content"]
                    assert "traceback" not in content, "\n".join(content["traceback"])
                    printed += content.get("text", "")
                    if content.get("execution_state") == "idle":
                        return printed

    def answers(self):
        with contextlib.suppress(urllib.error.URLError):
            return self.api("status")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.log.read_text())

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)


def _free_port():
    """If it is taken meanwhile, Jupyter tries another. Its older servers cannot report port 0."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def serving(command, home, **popen):
    """The command gets `OPTIONS`, and Jupyter keeps its own files in the folder `home`."""
    token, log = secrets.token_hex(16), home / "log"
    folders = {f"JUPYTER_{kind.upper()}_DIR": home / kind for kind in ("config", "data", "runtime")}
    own = {**folders, "IPYTHONDIR": home / "ipython", "JUPYTER_TOKEN": token}
    with log.open("w") as file:
        process = subprocess.Popen(
            [*command, *OPTIONS, "--port", str(_free_port())],
            env={**os.environ, **own, **popen.pop("env", {})},
            stdout=file,
            stderr=file,
            **{"stdin": subprocess.DEVNULL, **popen},
        )
    session = Session(process, None, token, log)
    try:
        session.wait_for("is running at")
        (info,) = (home / "runtime").glob("jpserver-*.json")
        session.url = json.loads(info.read_text())["url"]
        session.wait_until(session.answers)
        yield session
    finally:
        try:
            session.stop()
        finally:
            process.kill()
