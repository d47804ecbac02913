"""`Rule`, the protocol that all optimisers follow: settings, `init` and `update`."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
from collections import ChainMap
from typing import Any, ClassVar, Self, dataclass_transform

from workbench.core.errors import ArgumentTypeError, UnsupportedAttributeError
from workbench.core.interpreter import name_of
from workbench.core.trees import Const, Tree
from workbench.numpy._traced import Array
from workbench.optim.settings import Setting, is_static

_SIGNATURES = {"init": ("self", "p"), "update": ("self", "g", "state", "p", "count")}
#: The methods of a rule, and the other arguments of `adjust`.
_RESERVED = (*_SIGNATURES, "self", "state", "ts")
_DECLARE = "Declare each setting in the class with an annotation, as in `beta: float = 0.9`."


@dataclass_transform(frozen_default=True)
class Rule:
    """The base of all optimisers. A subclass declares its settings, `update`, and often `init`.

    The settings are the annotated attributes, and the arguments of the class. One named `lr` may
    also be a schedule. A rule is an immutable tree of its settings, so they can be differentiated.

    Examples
    --------
    >>> class SignDescent(wb.optim.Rule):
    ...     lr: float = 0.01
    ...
    ...     def update(self, g, state, p, count):
    ...         return self.lr * np.sign(g), state
    >>> p = np.zeros(2)
    >>> wb.optim.update(wb.optim.setup(SignDescent(0.5), p), p, np.array([3.0, -9.0]))[1]
    array([-0.5,  0.5])
    """

    _declared: ClassVar[dict[str, Setting]] = {}
    #: Whether the update handles the class in a way of its own, which a subclass could not change.
    _is_special: ClassVar[bool] = False
    __signature__: ClassVar[inspect.Signature]

    def init(self, p: Array) -> Tree:
        """The first state for the parameter `p`: an array, a tree of arrays, or by default None."""
        return None

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        """Give ``(step, state)`` for one parameter. The step is subtracted from `p`.

        It must not write into its arguments. Here ``self.lr`` is a number, also for a schedule. In
        a compiled step `count` and the numbers in the settings are traced.

        Parameters
        ----------
        g : array
            The gradient, or in a `Chain` the step of the rule before.
        state : tree
            From `init` or the last update. Its structure, shapes and dtypes stay the same.
        p : array
            The parameter.
        count : int
            The number of updates so far.
        """
        raise ArgumentTypeError(
            f"{type(self).__name__} has no update for one parameter.", "Use it in a Chain."
        )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _check_class(cls)
        inherited = ChainMap(*(vars(base).get("_declared", {}) for base in cls.__mro__))
        dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        del cls.__setattr__, cls.__delattr__  # Those of Rule say what to do instead.
        cls._declared = {field.name: Setting(field, inherited.get(field.name)) for field in fields}
        if cls.__init__ is Rule.__init__:
            cls.__signature__ = _signature(cls, fields)

    def __new__(cls, /, *args: Any, **settings: Any) -> Self:
        if not cls._is_special and cls.__init__ is not Rule.__init__:
            raise ArgumentTypeError(
                f"The rule {cls.__name__} has an __init__ of its own, or from @dataclass.",
                f"Remove that. {_DECLARE}",
            )
        if not cls._is_special and cls.update is Rule.update:
            raise ArgumentTypeError(
                f"The rule {cls.__name__} has no method update.",
                "Define update(self, g, state, p, count), which returns (step, state).",
            )
        return super().__new__(cls)

    def __init__(self, /, *args: Any, **settings: Any) -> None:
        try:
            given = self.__signature__.bind(*args, **settings)
        except TypeError as error:
            raise ArgumentTypeError(
                f"{type(self).__name__}(...): {error}.",
                f"Its settings are: {', '.join(self._declared) or 'none'}.",
            ) from None
        given.apply_defaults()
        vars(self).update({k: self._declared[k].checked(x) for k, x in given.arguments.items()})
        self.__post_init__()

    def __post_init__(self) -> None:
        """A subclass may check here that its settings fit together."""

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise UnsupportedAttributeError(
            f"{type(self).__name__}.{name} cannot be changed, since a rule is immutable.",
            "Change a setting with adjust. What an update changes belongs in its state.",
        )

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def _values(self) -> tuple[Any, ...]:
        return tuple(x.value if isinstance(x, Const) else x for x in self._settings().values())

    def __repr__(self) -> str:
        shown = (
            f"{name}={name_of(x) if callable(x) else repr(x) if isinstance(x, str) else x}"
            for name, x in self._settings().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._declared}

    def _adjusted(self, changes: dict[str, Any]) -> Self:
        """The rule with those of `changes` that are its own. A Const stays one."""
        settings = self._settings()
        for name in changes.keys() & settings.keys():
            needs_const = isinstance(settings[name], Const) and not isinstance(changes[name], Const)
            settings[name] = Const(changes[name]) if needs_const else changes[name]
        return type(self)(**settings)

    def _links(self) -> tuple[Rule, ...]:
        """The single rules that a gradient passes through, in order."""
        return (self,)

    def _numbers(self, count: Any) -> list[Any]:
        """The settings that are not static, in the update that follows `count` others."""
        found = []
        for name, setting in self._declared.items():
            if type(value := getattr(self, name)) is float:
                found.append(value)
            elif not is_static(name, value):
                found.append(setting.at(value, count) if callable(value) else value)
        return found


def _signature(kind: type, fields: tuple[dataclasses.Field[Any], ...]) -> inspect.Signature:
    parameters = []
    for field in fields:
        default = inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default
        parameters.append(
            inspect.Parameter(field.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
        )
    try:
        return inspect.Signature(parameters)
    except ValueError:
        raise ArgumentTypeError(
            f"In {kind.__name__}, a setting without a default follows one that has a default.",
            "Give it a default, or declare it first.",
        ) from None


def _check_class(kind: type[Rule]) -> None:
    """Refuse a subclass that would not do what it seems to."""
    rule, annotated = kind.__name__, inspect.get_annotations(kind)
    for base in kind.__mro__[1:]:
        if vars(base).get("_is_special"):
            raise ArgumentTypeError(
                f"{rule} cannot be a subclass of {base.__name__}.", "Put the two in a Chain."
            )
    for name, annotation in annotated.items():
        if (name in _RESERVED or name.startswith("_")) and "ClassVar" not in str(annotation):
            raise ArgumentTypeError(
                f"{rule} cannot have a setting named {name}.",
                f"Choose a name without a leading underscore, other than {', '.join(_RESERVED)}.",
            )
    for name, value in vars(kind).items():
        is_like_setting = isinstance(value, numbers.Real) and name.islower() and name[0] != "_"
        if name not in annotated and (is_like_setting or name in kind._declared):
            raise ArgumentTypeError(
                f"{rule}.{name} has no annotation, so it is not a setting.",
                f"{_DECLARE} Name a constant in capitals.",
            )
    for name, arguments in _SIGNATURES.items():
        try:
            inspect.signature(getattr(kind, name)).bind(*arguments)
        except TypeError:
            raise ArgumentTypeError(
                f"{rule}.{name} does not take the arguments that it will get.",
                f"Write `def {name}({', '.join(arguments)})`.",
            ) from None


def is_built_in(class_or_method: Any) -> bool:
    return str(getattr(class_or_method, "__module__", None)).startswith("workbench.optim.")


def check_rule(rule: Any, what: str = "The optimiser") -> None:
    if isinstance(rule, type) and issubclass(rule, Rule):
        prefix = "wb.optim." if is_built_in(rule) else ""
        raise ArgumentTypeError(
            f"{what} is the class {rule.__name__}.", f"Call it, as in {prefix}{rule.__name__}(...)."
        )
    if not isinstance(rule, Rule):
        raise ArgumentTypeError(
            f"{what} is a {type(rule).__name__}.",
            "Give a rule such as wb.optim.Adam(0.001), as in wb.optim.setup(rule, ps), "
            "wb.TrainState(model, ps, st, rule) or wb.optim.Chain(rule, another). A rule of your "
            "own is a subclass of wb.optim.Rule.",
        )
