import pytest

import kit


def test_a_bad_path_gets_the_one_that_was_meant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "forget.jsonl").touch()
    for path in ("data/forgt.jsonl", "dta/forget.json"):
        with pytest.raises(kit.InputError, match=r"Did you mean 'data/forget.jsonl'\?$"):
            kit.data.read(path)
    with pytest.raises(kit.InputError, match=r"No such file or directory\.$"):
        kit.Run.load("data/other")
