"""Stands in for a view's page: reads the widget's synced state, and sends it messages."""

from types import SimpleNamespace
from unittest import mock


def synced(view, trait="_data"):
    """A trait as the page gets it."""
    return view.get_state(trait)[trait]


def _with_attributes(data):
    if isinstance(data, dict):
        return SimpleNamespace(**{key: _with_attributes(value) for key, value in data.items()})
    return list(map(_with_attributes, data)) if isinstance(data, list) else data


def drawn(view):
    """What the page draws, with attributes in place of keys."""
    return _with_attributes(synced(view))


def send(view, **content):
    """Send a message as the page does, and return the arguments of each reply."""
    with mock.patch.object(view, "send") as reply:
        message = {"content": {"data": {"method": "custom", "content": content}}, "buffers": []}
        view.comm.handle_msg(message)
    return [call.args for call in reply.call_args_list]


#: For a real page: the size in pixels of the smallest text in a view, as it is drawn.
SMALLEST_TEXT = """view => Math.min(...[...view.querySelectorAll('*')]
    .filter(x => x.checkVisibility() && [...x.childNodes].some(y => y.nodeType === 3 && y.data))
    .map(x => [parseFloat(getComputedStyle(x).fontSize), x.getScreenCTM?.() ?? {a: 1, b: 0}])
    .map(([size, {a, b}]) => size * Math.hypot(a, b) + 0.01))"""
