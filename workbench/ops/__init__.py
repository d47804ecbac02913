"""The operator library: one module for each family, one declaration for each operator.

Importing the package imports all its modules, so that every operator is in the table.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
