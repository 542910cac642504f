"""The one input layer: a file as people really save it gives the same rows as a clean one."""

from kit.io.arrow import to_dataset
from kit.io.configs import config
from kit.io.fields import Record, column_name, label
from kit.io.files import contents, has_data_suffix, records, text_lines
from kit.io.hub import hub_or_folder
from kit.io.tokenizer import as_tokenizer

__all__ = [
    "Record",
    "as_tokenizer",
    "column_name",
    "config",
    "contents",
    "has_data_suffix",
    "hub_or_folder",
    "label",
    "records",
    "text_lines",
    "to_dataset",
]
