"""Taylor mode: each value carries a truncated power series, where forward mode carries a tangent.

Read `recurrences` for one operator, `graphs` for a program, and then `taylor` and `laplacian`.
"""
