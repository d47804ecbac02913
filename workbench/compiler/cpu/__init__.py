"""The CPU back end. Start at `plan`, which takes a graph through these stages:

- `emitter`, `products` and `blocks` choose each operator's steps, and cut large arrays into blocks.
- `table` gives each step a kernel, and encodes the steps as integers, in the format of `abi`.
- `nests`, `unrolled` and `tiles` write the kernels of maps, folds and products, using `ir`.
  `routines` has the other kernels, and `runtime` the loop that walks a table.
- `library` compiles kernels and loads them, and `executable` runs a table.
"""
