"""Calls that give a derivative at a point, such as `wb.gradient(f, x)`, and their backends.

A transform such as `wb.grad` returns a function, and always uses this library's AD. The calls here
return numbers, and take a `Backend` that says how to compute them.
"""
