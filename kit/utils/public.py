"""What is public: a package's names, and a class's members."""

from collections.abc import Callable
from typing import Any, TypeVar

import lazy_loader

from kit.utils.process_settings import quiet_torchao, set_passive_wait_policy

Class = TypeVar("Class", bound=type)


def exports(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], Any], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the stub beside its `file`.

    Editors read the stub. At run time a name is imported on first use, so `import kit` is quick.
    """
    find, names, exported = lazy_loader.attach_stub(package, file)

    def first_use(name: str) -> Any:
        if name in exported:
            set_passive_wait_policy()
            quiet_torchao()
        return find(name)

    return first_use, names, exported


def public(members: str) -> Callable[[Class], Class]:
    """Name the members that a class promises, beside its base's. `dir` shows no others."""

    def declare(kind: Any) -> Any:
        kind._public = sorted({*getattr(kind, "_public", ()), *members.split()})
        kind.__dir__ = lambda self: [
            *self._public,
            *(name for name in object.__dir__(self) if name.startswith("__")),
        ]
        return kind

    return declare
