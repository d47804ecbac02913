"""Derivatives of a solver's result, from the equation that it solves and not from its steps."""
