"""Which files are the user's."""

import os
import subprocess
import sys

import pytest

THROUGH_A_LINK = """
import json, sys, sysconfig
path = sysconfig.get_path
sysconfig.get_path = lambda name, *rest: sys.argv[1] if name == "stdlib" else path(name, *rest)
from workbench.core.source import is_users_file
assert not is_users_file(json.__file__) and not is_users_file(sys.argv[1] + "/json/__init__.py")
assert is_users_file(sys.argv[1] + "-notes/mine.py") and is_users_file("<string>")
"""


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_the_standard_library_is_known_through_a_link_as_under_homebrew(tmp_path):
    (link := tmp_path / "opt").symlink_to(os.path.dirname(os.__file__))
    subprocess.run([sys.executable, "-c", THROUGH_A_LINK, link], check=True)
