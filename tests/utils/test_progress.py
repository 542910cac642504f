from kit.utils import progress


def test_in_a_notebook_a_quick_bar_sends_nothing_and_a_slow_one_shows_and_clears(monkeypatch):
    sent = []
    monkeypatch.setenv("KIT_QUIET", "0")
    monkeypatch.setattr(progress, "in_notebook", lambda: True)
    for method in ("display", "update"):
        monkeypatch.setattr(
            f"IPython.display.DisplayHandle.{method}",
            lambda self, content, raw: sent.append(content),
        )
    assert list(progress.bar(range(3), "quick", delay=1e6)) == [0, 1, 2]
    assert sent == []
    assert list(progress.bar(range(3), "slow", delay=0, mininterval=0)) == [0, 1, 2]
    assert sent[-2]["text/plain"].startswith("slow: 100%")
    assert sent[-1] == {}
