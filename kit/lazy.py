"""What is public: a package's names, imported on first use so that `import kit` is quick, and a class's members."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def let_threads_sleep() -> None:
    """torch's idle threads spin, which makes it several times slower as soon as a browser wants a core.

    OpenMP reads this when torch is first imported.
    """
    if "torch" not in sys.modules:
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def exports(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package, from a map of each public name to its module."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        let_threads_sleep()
        module = importlib.import_module(homes[name])
        value = module if homes[name] == f"{package}.{name}" else getattr(module, name)
        setattr(sys.modules[package], name, value)
        return value

    return find, lambda: sorted(homes)


def public(members: str) -> Callable[[Class], Class]:
    """Name the members that a class promises, beside its base's. `dir` and tab completion show no others."""

    def declare(kind: Any) -> Any:
        kind._public = sorted({*getattr(kind, "_public", ()), *members.split()})
        kind.__dir__ = lambda self: [*self._public, *(name for name in object.__dir__(self) if name.startswith("__"))]
        return kind

    return declare
