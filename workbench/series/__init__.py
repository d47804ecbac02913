"""Taylor mode: each value carries a truncated power series, where forward mode carries a tangent.

Read `lazy` and `recurrences` for one operator, `graphs` for a program, and then `taylor`.
"""
