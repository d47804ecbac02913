"""The machine code that runs a plan: the loop that walks a table, and the threads' loops.

Each function here writes that code, in the manner of `ir`. `abi` describes the data.
"""
