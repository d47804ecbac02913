"""A drop-in for SciPy, whose functions also take traced values.

Outside a transform it gives SciPy's own results. Each of SciPy's modules is there under its own
name, and is loaded when it is first used.

Examples
--------
>>> from workbench.scipy import special
>>> wb.grad(special.expit)(0.0)
np.float64(0.25)
"""

import sys as _sys

import scipy as _scipy

from workbench.scipy import _modules

_sys.meta_path.append(_modules.Importer())
_modules.mirror(_sys.modules[__name__], _scipy)
