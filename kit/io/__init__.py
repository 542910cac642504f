"""The one input layer: a file as people really save it gives the same rows as a clean one."""

from kit.io.arrow import to_dataset
from kit.io.configs import config
from kit.io.fields import SourceRow, column_name, label
from kit.io.files import contents, has_data_suffix, records, text_lines

__all__ = [
    "SourceRow",
    "column_name",
    "config",
    "contents",
    "has_data_suffix",
    "label",
    "records",
    "text_lines",
    "to_dataset",
]
