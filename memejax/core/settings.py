"""Objects that hold settings, and print as the few that were changed."""

import inspect

import numpy as np

from memejax.core.checks import is_traced
from memejax.core.pytree import Struct

_LINE_LENGTH = 100


class Settings(Struct):
    """Base of algorithms, memes, selectors and models. It prints as the call that builds it, less defaults."""

    _prints_itself = True

    def __repr__(self) -> str:
        return _text(self, indent=0)

    def _shown(self) -> dict[str, object]:
        """The settings by the names of the arguments."""
        return vars(self)


def _is_default(value: object, default: object) -> bool:
    if value is None or default is None or isinstance(value, tuple | Struct) or is_traced(value):
        return value is default
    return np.ndim(value) == 0 and bool(value == default)  # type: ignore[arg-type]


def _text(value: object, indent: int) -> str:
    """On one line if that fits, and otherwise with a line for each part."""
    if isinstance(value, Settings):
        defaults = {name: each.default for name, each in inspect.signature(type(value)).parameters.items()}
        shown = value._shown()
        # In the order of the arguments, whichever way it was built.
        names = [name for name in {**defaults, **shown} if name in shown]
        parts = [(f"{name}=", shown[name]) for name in names if not _is_default(shown[name], defaults.get(name))]
        opening = f"{type(value).__name__}("
        closing = ")"
    elif isinstance(value, tuple) and any(isinstance(each, Settings) for each in value):
        parts = [("", each) for each in value]
        opening = "["
        closing = "]"
    else:
        return repr(value)
    texts = [label + _text(part, indent + 4) for label, part in parts]
    line = opening + ", ".join(texts) + closing
    if indent + len(line) <= _LINE_LENGTH and "\n" not in line:
        return line
    return opening + "".join(f"\n{' ' * (indent + 4)}{text}," for text in texts) + f"\n{' ' * indent}{closing}"
