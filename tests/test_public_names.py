"""Public names, their signatures and the command's flags are those of fixtures/public_names.txt."""

import argparse
import difflib
import importlib
import inspect
import pkgutil
import typing

import kit
from kit.cli.arguments import parser
from tests.paths import FIXTURES
from tests.tiny import ROWS, tiny_lm

PINNED = FIXTURES / "public_names.txt"
MODULES = [
    "kit",
    "kit.data",
    "kit.objectives",
    "kit.recovery",
    "kit.mining",
    "kit.rewards",
    "kit.pretraining",
]
# These are public for their members and their `load`. Only the kit calls their constructors.
MADE_BY_THE_KIT = {"Report", "Run", "Step", "Sweep", "Tokens"}
ADVICE = """The public names differ from tests/fixtures/public_names.txt:

{}

To add a name, a keyword argument or a flag, document it and run
`python -m tests.test_public_names`, which writes the file again. Whatever a line with a minus
allowed must keep working: see docs/formats.md."""


class Shown(str):
    __repr__ = str.__str__


def signature(value):
    """Without annotations, which Python's versions print differently, and without addresses."""
    if not callable(value) or (isinstance(value, type) and issubclass(value, Exception)):
        return ""
    parameters = []
    for each in inspect.signature(value).parameters.values():
        default = each.default
        if inspect.isfunction(default) or type(default) is object:
            default = Shown(getattr(default, "__name__", "<unset>"))
        elif isinstance(default, frozenset):  # its order differs between processes
            default = Shown(f"<{len(default)} items>")
        parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters))


def flags(command, words):
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, each in action.choices.items():
                yield from flags(each, f"{words} {name}")
        elif action.dest != "help":
            value = "" if action.nargs == 0 else f" {'|'.join(action.choices or ['VALUE'])}"
            notes = " (required)" * action.required + " (repeats)" * isinstance(
                action, argparse._AppendAction
            )
            default = "" if action.default in (None, False, []) else f" = {action.default}"
            yield from (f"{words} {flag}{value}{default}{notes}" for flag in action.option_strings)


def exported():
    for module in map(importlib.import_module, MODULES):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def declared():
    """The classes that name their public members, among them those that are only ever returned."""
    for found in pkgutil.walk_packages(kit.__path__, "kit."):
        for value in vars(importlib.import_module(found.name)).values():
            if (
                isinstance(value, type)
                and value.__module__ == found.name
                and "_public" in vars(value)
            ):
                yield value


def public():
    lines = [
        name + signature(value) * (name.removeprefix("kit.") not in MADE_BY_THE_KIT)
        for name, value in exported()
    ]
    for kind in declared():
        own = [name for name in kind._public if name not in getattr(kind.__base__, "_public", ())]
        lines += [f"{kind.__name__}.{name}{signature(getattr(kind, name, None))}" for name in own]
    return sorted([*lines, *flags(parser(), "python -m kit")])


def test_every_class_that_a_public_function_returns_names_its_members():
    returned = [
        inspect.signature(value).return_annotation
        for _, value in exported()
        if inspect.isfunction(value)
    ]
    kinds = {
        each
        for kind in returned
        for each in (kind, *typing.get_args(kind))
        if isinstance(each, type)
    }
    own = [
        kind for kind in kinds if kind.__module__.startswith("kit.") and not issubclass(kind, str)
    ]
    assert len(own) > 15 and [kind for kind in own if not hasattr(kind, "_public")] == []


def test_tab_completion_offers_only_public_members_and_each_of_them_exists():
    lm, data = tiny_lm(), {"forget": ROWS[:2], "retain": ROWS[2:4]}
    run = kit.unlearn(lm, data, "ga", steps=1, max_new_tokens=0)[1]
    for value in (
        lm,
        run,
        run.report,
        run.token_view(),
        kit.compare(run),
        kit.method("ga"),
        kit.data.check(data),
    ):
        offered = [name for name in dir(value) if not name.startswith("_")]
        assert offered == value._public and all(hasattr(value, name) for name in offered)
    assert (
        "encoder" not in dir(lm)
        and "math" not in dir(kit.recovery)
        and "likelihood" not in dir(kit.objectives)
    )


def test_public_names_signatures_and_flags_are_as_pinned():
    pinned = PINNED.read_text(encoding="utf-8").splitlines()
    changes = [line for line in difflib.ndiff(pinned, public()) if line[0] in "+-"]
    assert not changes, ADVICE.format("\n".join(changes))


if __name__ == "__main__":
    PINNED.write_text("\n".join(public()) + "\n", encoding="utf-8", newline="\n")
