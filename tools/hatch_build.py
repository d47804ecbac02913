"""Puts the course in a wheel, and jupyter_lab_config.py in the environment of a clone.

An editable install reads the course from the clone. It needs the settings because Jupyter reads
them from the environment but not from the working directory.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Course(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            settings = Path(self.root, "tools", "jupyter_lab_config.py")
            build_data["shared_data"][str(settings)] = f"etc/jupyter/{settings.name}"
        else:
            for path in Path(self.root, "notebooks").glob("[!.]*.ipynb"):
                build_data["force_include"][str(path)] = f"workbench/cli/notebooks/{path.name}"
