import workbench as wb

HESSIANS = {
    "forward over reverse": lambda f: wb.jacfwd(wb.grad(f)),
    "reverse over reverse": lambda f: wb.jacrev(wb.grad(f)),
    "reverse over forward": lambda f: wb.jacrev(wb.jacfwd(f)),
    "forward over forward": lambda f: wb.jacfwd(wb.jacfwd(f)),
    "jit": lambda f: wb.jit(wb.jacfwd(wb.grad(f))),
}
