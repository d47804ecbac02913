"""Answers the page while a cell keeps the kernel busy.

A kernel handles messages in turn, so during a blocking run a click would wait for the run's end.
So would a reloaded page, which must ask for the state of all widgets before it can show any.
From version 7, ipykernel receives messages in a thread of their own. There those two kinds are
answered at once, and all others are passed on.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Protocol

from ipywidgets import Widget

from workbench import notebook


class Listener(Protocol):
    """A widget whose commands may be carried out in any thread."""

    def _is_live(self) -> bool: ...

    def _on_command(self, command: Any) -> None: ...


#: By the id of the widget's comm.
_listeners: weakref.WeakValueDictionary[str, Listener] = weakref.WeakValueDictionary()


def _kernel() -> Any:
    return getattr(notebook.shell(), "kernel", None)


def can_answer() -> bool:
    """Whether this kernel has a thread that receives messages."""
    return getattr(_kernel(), "shell_channel_thread", None) is not None


def answer_for(comm_id: str, listener: Listener) -> None:
    """Pass a widget its commands at once, and restore a reloaded page while the widget is live."""
    if can_answer():
        _listeners[comm_id] = listener
        kernel = _kernel()
        kernel.shell_channel_thread.io_loop.add_callback(
            kernel.shell_stream.on_recv, functools.partial(_receive, kernel), copy=False
        )


def _handler(kernel: Any, kind: str, content: dict[str, Any]) -> Any:
    """The function that answers a message at once, or None if it must wait for its turn."""
    # These go past Comm.handle_msg, whose events would show and close a cell's unfinished figures.
    method = content["data"].get("method")
    if method == "custom" and (listener := _listeners.get(content["comm_id"])):
        return lambda message: listener._on_command(content["data"]["content"])
    if not any(each._is_live() for each in list(_listeners.values())):
        return None
    if kind == "comm_open" and content["target_name"] == "jupyter.widget.control":
        return functools.partial(kernel.comm_manager.comm_open, None, None)
    control = Widget._control_comm
    if method == "request_states" and control and control.comm_id == content["comm_id"]:
        return Widget._handle_control_comm_msg
    return None


def _receive(kernel: Any, frames: list[Any]) -> Any:
    session = kernel.session
    try:
        _, parts = session.feed_identities(frames, copy=False)
        # This checks the signature, but leaves it valid for the kernel's own reading.
        message = session.deserialize(parts, content=False, copy=False)
        if (kind := message["msg_type"]) in ("comm_open", "comm_msg") and (
            handler := _handler(kernel, kind, session.unpack(message["content"]))
        ):
            handler(session.deserialize(parts, copy=False))
            return None
    except Exception:
        kernel.log.debug("A message is left to the kernel.", exc_info=True)
    return kernel.shell_channel_thread_main(frames)
