"""Single files: atomic writes, and versioned JSON."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from kit.utils import distributed
from kit.utils.errors import InputError
from kit.utils.hashing import to_json_types
from kit.utils.storage import staging
from kit.utils.storage.paths import STAGING, PathLike, as_path, explain_write_errors, real_path


@contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file, which replaces `path` in one rename if the block succeeds."""
    path = as_path(path)
    with explain_write_errors(path):
        staging.recover(path)
        with staging.staging_dir(real_path(path.parent)) as folder:
            yield folder / "file"
            staging.flush(folder / "file")
            (folder / "file").replace(path)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 so that `path` holds either its old contents or all of the new."""
    if not distributed.is_main():
        return
    path = as_path(path)
    is_staged = STAGING in path.parts  # nobody reads it before its whole save is in place
    with explain_write_errors(path), nullcontext(path) if is_staged else new_file(path) as file:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Half a character, which UTF-8 cannot hold, gets the escape that JSON has for it.
        file.write_text(text, "utf-8", "backslashreplace", newline="")


def nulls_to_nan(value: Any) -> Any:
    """Numbers that were written as null, as NaN again.

    For tables that hold no None of their own.
    """
    if isinstance(value, dict):
        return {key: nulls_to_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [nulls_to_nan(item) for item in value]
    return math.nan if value is None else value


def write_json(path: PathLike, value: Any) -> None:
    """Write strict JSON, in which a number that is not finite becomes null."""
    write_text(
        path, json.dumps(to_json_types(value), ensure_ascii=False, indent=1, default=repr) + "\n"
    )


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(as_path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from None


def write_versioned(path: PathLike, kind: str, version: int, fields: Mapping[str, Any]) -> None:
    write_json(path, {"format": f"kit.{kind}", "version": version, **fields})


def has_format(fields: Any, kind: str) -> bool:
    return isinstance(fields, dict) and fields.get("format") == f"kit.{kind}"


def read_versioned(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_versioned` wrote at `version` or before."""
    fields = read_json(path)
    if not has_format(fields, kind):
        raise InputError(f"{path} is not a saved {kind}.")
    if not isinstance(fields.get("version"), int) or fields["version"] > version:
        raise InputError(
            f"{path} has format version {fields.get('version')}; this kit reads up to {version}."
            " Upgrade."
        )
    return fields


@contextmanager
def open_versioned(path: PathLike, file: str, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """Yield the fields of a versioned `file`, given it or its folder.

    A missing field means a damaged file.
    """
    path = as_path(path)
    staging.recover(path.parent if path.name == file or path.is_file() else path)
    path = path / file if path.is_dir() else path
    fields = read_versioned(path, kind, version)
    try:
        yield fields
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None
