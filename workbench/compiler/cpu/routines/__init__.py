"""The kernels that are no map, fold or tiled product: gathers, sorts, factorisations and FFTs.

Each is a `Routine`, which works on a stack: the first axis of all its step's views. So blocks can
cut it along that axis, as they cut a map. Each module has the writers of some kernels, and the
functions that lower an operator to them, which `cpu.emitter` lists.
"""
