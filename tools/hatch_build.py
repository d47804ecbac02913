"""Puts jupyter_lab_config.py in the environment of a clone, and in no wheel.

Jupyter reads settings from the environment but not from the working directory.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class OpenTheTour(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            settings = Path(self.root, "tools", "jupyter_lab_config.py")
            build_data["shared_data"][str(settings)] = f"etc/jupyter/{settings.name}"
