"""Makes `jupyter lab notebooks` open the first notebook. Any other command is left as it is."""

import sys
from pathlib import Path

_TOUR = "01_tour.ipynb"

if len(sys.argv) > 1 and Path(sys.argv[1], _TOUR).is_file():
    c = get_config()  # noqa: F821
    c.ServerApp.default_url = c.LabApp.default_url = f"/lab/tree/{_TOUR}"
