"""The list of cases that each file ``cases_*.py`` fills."""


class Cases(list):
    """A list of ``(name, program, args)``, where the name is SciPy's, such as "linalg.expm".

    ``program(sp, *args)`` runs with `scipy` as `sp` for the reference, and then with the drop-in.
    """

    def call(self, name, *args, **options):
        """A case that calls the function on traced `args`, with fixed `options`."""
        self.use(name, lambda sp, *args: member(sp, name)(*args, **options), *args)

    def use(self, name, program, *args):
        self.append((name, program, args))


def member(module, name):
    for part in name.split("."):
        module = getattr(module, part)
    return module
