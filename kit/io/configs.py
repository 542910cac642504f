"""One JSON or YAML document."""

import itertools
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from kit.io import jsons, limits, streams
from kit.io.fields import plain_value
from kit.utils.errors import InputError, first_line
from kit.utils.storage import PathLike, as_path


class _Loader(yaml.SafeLoader):
    """Reads scalars by JSON's rules.

    PyYAML's own make text of 1e-5 and false of no. It and the YAML 1.2 loaders make 7 of 007.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Refuse a repeated key, and aliases that would expand past the limit."""
        if self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        node = super().compose_node(parent, index)
        children = [] if node.id == "scalar" else node.value
        if node.id == "mapping":
            seen = set()
            for key in (key for key, _ in children if key.id == "scalar"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
            children = itertools.chain(*children)
        node.size = 1 + sum(getattr(child, "size", 1) for child in children)
        if node.size > limits.YAML:
            raise ValueError(f"aliases expand past the limit of {limits.YAML:,} values")
        return node


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.inf",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def _parse_yaml(text: str, path: Path) -> Any:
    if len(text) > limits.YAML:
        raise InputError(
            f"{path}: longer than the limit of {limits.YAML:,} characters for YAML. Save it as"
            " JSON."
        )
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        raise limits.too_deep(path) from None
    except yaml.MarkedYAMLError as error:
        raise InputError(
            f"{path}, line {error.problem_mark.line + 1}: not valid YAML ({error.problem})."
        ) from None
    # As from `!!int x`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise InputError(f"{path}: not valid YAML ({first_line(error)}).") from None


def config(path: PathLike) -> Any:
    """The plain values of one JSON or YAML document. Nothing in it is executed."""
    path = as_path(path)
    text = streams.join_lines(streams.read_lines(path), path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    suffix = streams.format_suffix(path)
    is_json = suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip()[0] in "[{")
    value = jsons.parse_document(text, path) if is_json else _parse_yaml(text, path)
    return plain_value(value, path)
