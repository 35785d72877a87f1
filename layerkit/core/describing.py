"""What `help` and `repr` say about a class's arguments."""

import inspect
import re
import reprlib
from collections.abc import Mapping
from typing import Any

_BRIEF = reprlib.Repr()
_BRIEF.maxother = _BRIEF.maxstring = 200
_ARGUMENTS = re.compile(r"^Args:\n((?: .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^    ([\w, ]+):.*(?:\n {8}.*)*", re.MULTILINE)


def spell_out_arguments(cls: Any) -> None:
    """Have `help` name and explain the arguments that a class takes for its base classes."""
    own, base = inspect.signature(cls.__init__), super(cls, cls).__init__
    *named, last = own.parameters.values()
    if "__init__" in vars(cls) and last.kind is last.VAR_KEYWORD and base is not object.__init__:
        _, *inherited = inspect.signature(base).parameters.values()
        for each in inherited:
            if each.name not in own.parameters and each.default is not each.empty:
                named.append(each.replace(kind=each.KEYWORD_ONLY))
        rest = [last] * any(each.kind is each.VAR_KEYWORD for each in inherited)
        cls.__init__.__signature__ = own = own.replace(parameters=named + rest)
    entries: dict[str, str] = {}
    for each in cls.__mro__ if cls.__doc__ else ():
        for section in _ARGUMENTS.findall(_text(each)):
            for entry in _ENTRY.finditer(section):
                if each is cls or not own.parameters.keys().isdisjoint(entry[1].split(", ")):
                    entries.setdefault(entry[1], entry[0])
    if entries:
        text = _ARGUMENTS.sub("", _text(cls)).replace("\n\n\n", "\n\n").rstrip()
        cls.__doc__ = "\n".join([text, "", "Args:", *entries.values()])


def _text(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")


def as_call(cls: type, arguments: Mapping[str, Any]) -> str:
    """Return the call that makes an object, without the arguments that are at their defaults."""
    parameters, shown = inspect.signature(cls).parameters, []
    for name, value in arguments.items():
        default = parameters[name].default if name in parameters else None
        if not isinstance(value, int | float | str | None) or value != default:
            shown.append(f"{name}={_BRIEF.repr(value)}")
    return f"{cls.__name__}({', '.join(shown)})"
