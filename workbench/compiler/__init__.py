"""`jit`: from a Python function to machine code.

1. `jit` traces a graph for each `signature` of arguments, and keeps the plans in a `plan_cache`.
2. `passes` simplifies the graph.
3. `lower` has an `emitter` turn it into a `program`: steps that fill strided views of buffers.
4. `fusion` groups steps into kernels, and `arena` gives the buffers their memory.
5. A back end, `cpu` or `cuda`, writes the kernels, compiles them and runs them.
"""
