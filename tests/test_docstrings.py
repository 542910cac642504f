"""`?` answers: every public name has a docstring, with an entry for each parameter."""

import inspect
import re

from tests.test_public_names import MADE_BY_THE_KIT, declared, exported


def members():
    for kind in declared():
        for name in kind._public:
            member = inspect.getattr_static(kind, name, None)
            if callable(member) or hasattr(member, "__get__"):
                yield f"{kind.__name__}.{name}", getattr(kind, name)


def entries(text):
    """The names that open a line, as in "steps: ..." or "steps, epochs: ..."."""
    heads = re.findall(r"^(\w+(?:, \w+)*): \S", text, re.MULTILINE)
    return {name for head in heads for name in head.split(", ")}


def parameters(name, value):
    made_by_the_kit = name.removeprefix("kit.") in MADE_BY_THE_KIT
    is_error = isinstance(value, type) and issubclass(value, Exception)
    if not callable(value) or made_by_the_kit or is_error:
        return set()
    return set(inspect.signature(value).parameters) - {"self"}


def faults(name, value):
    text = inspect.getdoc(value) or ""
    if not text:
        yield f"{name} has no docstring."
    for parameter in sorted(parameters(name, value) - entries(text)):
        yield f"{name} does not document {parameter!r}."
    if name.startswith("kit.") and inspect.isfunction(value) and ">>> " not in text:
        yield f"{name} has no example."


def test_every_public_name_has_a_docstring_with_its_parameters_and_an_example():
    public = dict([*exported(), *members()])
    found = [fault for name, value in public.items() for fault in faults(name, value)]
    assert "kit.unlearn" in public
    assert not found, "\n".join(found)
