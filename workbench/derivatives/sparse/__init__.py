"""Sparse Jacobians and Hessians, in three steps.

1. Find the pattern. `detection` runs a function's graph on *sets*: for each element, the inputs
   that it may depend on. `rules` says what each operator does to them, `bounds` where a traced
   index may point, and `sets` holds them.
2. `colouring` gives one colour to columns that share no row. Their sum can be taken apart again.
3. `compression` gets the sum for each colour from one sweep, and picks the entries out of those.
   `constant_part` finds what need not be computed on each call.

`problem` takes a user's function through them. `functions` has the public names, and leaves it to
`jit` to keep all that for the next call.
"""
