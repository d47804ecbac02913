"""`to_source`: a function, such as a derivative, as the text of a module in NumPy and SciPy.

`module` traces the function while `labels` finds the user's names. `tidy` simplifies the graph, and
`statements` writes it, with an expression from `forms` for each operator.
"""
