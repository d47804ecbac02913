"""With this folder on PYTHONPATH, each Python takes itself to be on the host in OTHER_HOST.

It notes in that host's log each kernel that it looks for, and each time that Numba compiles.
"""

import json
import os
import sys

import llvmlite.binding as llvm

HOST = json.loads(os.environ["OTHER_HOST"])
_features = llvm.get_host_cpu_features


def features():
    changed = _features()
    changed.update(HOST["features"])
    return changed


llvm.get_host_cpu_name = lambda: HOST["name"]
llvm.get_host_cpu_features = features
os.cpu_count = lambda: HOST["cores"]
os.sched_getaffinity = lambda pid: set(range(HOST["cores"]))

from numba.core import event  # noqa: E402  (Numba must see the other host too.)


def note(kind, what):
    with open(HOST["log"], "a") as log:
        print(json.dumps([kind, what]), file=log)


def note_kernels(name, arguments):
    if name != "open":
        return
    path = str(arguments[0])
    # A module's name may start as a cached kernel's does.
    if os.path.basename(path).startswith("kernel_") and ".py" not in os.path.basename(path):
        note("kernel", path)


class NoteNumba(event.Listener):
    def on_start(self, started):
        note("numba", started.data["qualname"])

    def on_end(self, ended):
        pass


sys.addaudithook(note_kernels)
event.register("numba:run_pass", NoteNumba())
