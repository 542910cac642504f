"""The one input layer: a file as people really save it gives the same rows as a clean one."""

from kit.reading.configs import config
from kit.reading.fields import Record, column_name, label
from kit.reading.files import has_data_suffix, read, records, text_lines, to_dataset
from kit.reading.hub import hub_or_folder
from kit.reading.tokenizer import as_tokenizer

__all__ = [
    "Record",
    "as_tokenizer",
    "column_name",
    "config",
    "has_data_suffix",
    "hub_or_folder",
    "label",
    "read",
    "records",
    "text_lines",
    "to_dataset",
]
