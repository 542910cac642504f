"""Sizes far above real use. Past them a file is refused before it can fill the memory."""

from pathlib import Path
from typing import BinaryIO

from kit.utils.errors import InputError

LINE = 64_000_000  # characters in a line or a cell
DOCUMENT = 256_000_000  # characters in a JSON document, which is parsed whole
YAML = 4_000_000  # characters, and also values once aliases are expanded
NESTING = 100
COLUMNS = 20_000
# A dataset has a cell for every row and column, so rows with different keys cost their square.
SPARSE = 100  # cells for each one that is given
SPARSE_FLOOR = 2_000_000
# Text compresses about fivefold and shards run to gigabytes, so the bound is a ratio, with a floor
# for small files.
RATIO = 200
UNPACKED_FLOOR = 64_000_000


def max_unpacked(path: Path) -> int:
    """The most bytes that a compressed file may hold."""
    return max(UNPACKED_FLOOR, RATIO * path.stat().st_size)


def check_stream(stream: BinaryIO, path: Path) -> None:
    """Refuse a stream that has a byte past the limit, and rewind any other."""
    stream.seek(max_unpacked(path))
    if stream.read(1):
        raise too_packed(path)
    stream.seek(0)


def too_packed(path: Path) -> InputError:
    return InputError(
        f"{path}: unpacks to over {max_unpacked(path):,} bytes, past the limit of {RATIO} times its"
        " size. If you trust it, save it as uncompressed JSON Lines."
    )


def too_deep(where: object) -> InputError:
    return InputError(f"{where}: values are nested past the limit of {NESTING} levels.")
