"""The machine code that is written in Python and compiled by Numba.

These modules import Numba, which takes most of a second. So the rest of the compiler knows their
functions only by name, as a `NumbaKernel`, and imports them only if the disk cache lacks one.
"""
