"""Files past the limits are refused in a process whose memory and processor time are capped."""

import gzip
import json
import subprocess
import sys
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
import zstandard

from kit.io import config, limits, records
from kit.utils.errors import InputError

CAPPED = """
import json, resource, sys
import openpyxl, pyarrow.parquet
from kit.io import config, records
from kit.utils.errors import InputError

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
messages = []
for path in sys.argv[1:]:
    try:
        config(path) if path.endswith("yaml") else sum(1 for _ in records(path))
        messages.append("accepted")
    except InputError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_refusals_under_a_cap(tmp_path):
    blank = b"\n" * 2_000_000
    aliases = "a0: &a0 [x, x]\n" + "".join(
        f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)
    )
    files = {
        "a.jsonl.gz": (gzip.compress(blank) * 500, "unpacks to over"),
        "a.jsonl.zst": (zstandard.compress(blank) * 500, "unpacks to over"),
        "long.csv": (b"a" * (limits.LINE + 1), "line 1: longer than the limit"),
        "wide.csv": (b"a," * 50_000, "limit of 20,000 columns"),
        "deep.json": (b"[" * 1_000_000, "nested past the limit"),
        "deep.jsonl": (b'{"a":' * 101 + b"1" + b"}" * 101, "nested past the limit"),
        "deep.yaml": (b"[" * 1_000_000, "nested past the limit"),
        "loop.yaml": (b"&a [*a]", "nested past the limit"),
        "aliases.yaml": (aliases.encode(), "aliases expand past"),
    }
    expected = {name: message for name, (_, message) in files.items()}
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", blank * 33)
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 10_000, ["a" * 200_000])
    pyarrow.parquet.write_table(
        pyarrow.table({"text": repeated}), tmp_path / "a.parquet", store_schema=False
    )
    expected |= {"a.xlsx": "unpacks to over", "a.parquet": "unpacks to over"}

    command = [sys.executable, "-c", CAPPED, *(str(tmp_path / name) for name in expected)]
    result = subprocess.run(command, capture_output=True, check=True)
    for (name, cause), message in zip(expected.items(), json.loads(result.stdout), strict=True):
        assert name in message and cause in message


def test_the_document_limit_spares_json_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT", 100)
    path, rows = tmp_path / "a.json", [{"text": "a"}] * 20
    path.write_text(json.dumps(rows, indent=1), encoding="utf-8")
    for reader in (config, lambda path: list(records(path))):
        with pytest.raises(InputError, match="Save it as JSON Lines"):
            reader(path)
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    assert len(list(records(path))) == 20


def test_a_book_fits_in_a_cell(tmp_path):
    (tmp_path / "a.csv").write_text("text\n" + "a" * 2_000_000, encoding="utf-8")
    assert len(next(records(tmp_path / "a.csv")).fields["text"]) == 2_000_000
