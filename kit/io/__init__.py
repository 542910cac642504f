"""Reads users' files. A file gives the same rows however it was saved."""

from kit.io.arrow import to_dataset
from kit.io.configs import config
from kit.io.fields import SourceRow
from kit.io.files import records, text_lines

__all__ = ["SourceRow", "config", "records", "text_lines", "to_dataset"]
