"""Derivatives of a solver's result, from the equation that it solves and not from its steps.

`closure` hands a solver plain functions. `root` and `minimum` attach the derivative to what it
found, once `newton` has tested that, and `jacobian` solves the linear systems of both.
"""
