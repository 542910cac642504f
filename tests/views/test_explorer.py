"""The explorer, driven from Python. tests/slow/test_browser.py drives it in JupyterLab."""

import math
import re

import pytest
from bs4 import BeautifulSoup

import kit
from kit.workflows.explorer import reweighting
from tests.tiny import ROWS, tiny_lm
from tests.view_samples import logp_at, make_run


def pane(explorer, name):
    (found,) = (each for each in explorer.widget.children if f"kit-{name}" in each._dom_classes)
    return found.value


def weights(explorer):
    assert explorer.errors == []
    return [float(x) for x in re.findall(r'weight = ([^"\n]+)', pane(explorer, "tokens"))]


def choose(explorer, **values):
    for name, value in values.items():
        explorer.controls[name].value = value


def sliders(explorer):
    return [
        name for name in reweighting.SLIDERS if explorer.controls[name].layout.display != "none"
    ]


def test_weights_follow_the_controls():
    explorer = kit.explore(make_run(beta=0.25))
    assert weights(explorer) == pytest.approx([2 / (1 + math.exp(0.25 * 4))] * 5, rel=0.01)
    choose(explorer, method="wtnpo", example=1, step=4, alpha=0.5, beta=2.0)
    logp = [logp_at(4, at) for at in range(4)]
    assert weights(explorer) == pytest.approx(
        [math.exp(x / 2) * 2 / (1 + math.exp(-2 * (x + 0.1))) for x in logp], 0.01
    )
    assert sliders(explorer) == ["beta", "alpha"]
    assert "wtnpo, α = 0.5, β = 2" in explorer.static()
    assert "<script" not in explorer.static()


@pytest.mark.parametrize("method", reweighting.METHODS)
def test_every_slider_changes_the_weights_at_both_ends(method):
    explorer = kit.explore(make_run())
    choose(explorer, method=method)
    for name in sliders(explorer):
        slider, seen = explorer.controls[name], []
        for value in (slider.max, slider.min):
            slider.value = value
            seen.append(weights(explorer))
        assert seen[0] != seen[1]
    assert len(weights(explorer)) == 5


def test_choosing_a_run_and_a_step():
    explorer = kit.explore(
        {"first": make_run(), "second": make_run("wga", "wga", said="second", beta=30.0)}
    )
    choose(explorer, run=1)
    assert (explorer.controls["method"].value, explorer.controls["beta"].value) == ("wga", 30.0)
    explorer._buttons.value = 4
    assert explorer.controls["step"].value == 4
    assert "second at 4" in pane(explorer, "examples") and "second at 0" in pane(
        explorer, "examples"
    )
    assert "forget probability per token 0.200" in explorer._panes["curves"].value
    assert explorer.errors == []


def test_an_error_shows_in_the_panel_and_is_kept(monkeypatch):
    explorer = kit.explore(make_run())
    with monkeypatch.context() as patch:
        patch.setattr(reweighting, "stored_weights", lambda *_: 1 / 0)
        choose(explorer, beta=1.0)
    assert "ZeroDivisionError" in pane(explorer, "error")
    choose(explorer, beta=2.0)
    assert pane(explorer, "error") == ""
    assert [type(error) for error in explorer.errors] == [ZeroDivisionError]


def test_runs_that_recorded_little():
    bare, blind = make_run(), make_run()
    del bare.records["tokens"], blind.records["curves"], blind.records["examples"]
    explorer = kit.explore(bare, blind)
    assert "No tokens were recorded" in pane(explorer, "tokens")
    choose(explorer, run=1)
    assert len(weights(explorer)) == 5
    del bare.records["curves"]
    with pytest.raises(kit.InputError, match="nothing to explore"):
        kit.explore(bare)


@pytest.mark.parametrize("method", ["tnpo", "idk_dpo", "rmu"])
def test_views_of_a_real_run(method):
    data = {"forget": ROWS[1:3], "retain": ROWS[3:5]}
    _, run = kit.unlearn(tiny_lm(), data, method, steps=2, lr=0.01, max_new_tokens=2, g_effect=True)
    explorer = kit.explore(run)
    choose(explorer, step=2)
    own = [r for r in run.token_view(2).records if r["row"] == 0 and r["side"] != "chosen"]
    if method == "rmu":  # which has no weights, so it opens on its losses
        assert pane(explorer, "tokens").count("loss = ") == len(own)
        choose(explorer, method="ga")
    assert len(weights(explorer)) == len(own)
    if method == "tnpo":
        assert weights(explorer) == pytest.approx([record["weight"] for record in own], rel=0.01)
    assert len(run.plot_tokens().data) == (2 if method == "idk_dpo" else 1)
    assert len(run.plot_g_effect().data) == 12
    assert ("not a weight" in run.page()) == (method == "rmu")


def floor(t, nats=2.0, power=1, step=-0.5, beta=0.0, loud=True, name="x"):
    return (t.logp - t.ref_logp + nats).relu() ** power * (1 + beta) + 0 * step


def printed(explorer):
    """The table of numbers under the tokens, by the name of its row."""
    rows = BeautifulSoup(pane(explorer, "tokens"), "html.parser").select("table")[-1].tbody
    return {name.text: [cell.text for cell in cells] for name, *cells in rows}


def test_an_objective_of_the_users_gets_a_slider_for_each_number():
    explorer = kit.explore(make_run(), objective=floor)
    ranges = {
        name: (each.min, each.value, each.max)
        for name, each in explorer.controls.items()
        if hasattr(each, "max") and each.layout.display != "none"
    }
    assert ranges == {
        "nats": (0, 2, 8),
        "power": (0, 1, 10),
        "step_": (-2, -0.5, 0),
        "beta": (-1, 0, 1),
    }
    # At step 2 the tokens have fallen by 0, 0.4, 0.8, 1.2 and 1.6 nats.
    choose(explorer, nats=1.0)
    assert weights(explorer) == [1, 1, 1, 0, 0]
    choose(explorer, power=2)
    assert printed(explorer)["weight"] == ["0.720", "2.000", "1.200", "0.400", "0.000", "0.000"]
    assert printed(explorer)["before dragging"] == ["1.000"] * 6
    choose(explorer, method="wga")
    assert (explorer.controls["beta"].min, explorer.controls["beta"].value) == (0.05, 5)
    assert "Nothing is trained again" in str(explorer.widget)


def test_an_objective_that_the_explorer_cannot_show_is_refused_and_one_named_npo_is_the_users():
    for objective in (lambda t: t.logits.mean(-1), lambda t: t.logp * t.secret):
        with pytest.raises(kit.InputError, match="only a run's tokens and their log-prob"):
            kit.explore(make_run(), objective=objective)
    with pytest.raises(kit.InputError, match="must be a function"):
        kit.explore(make_run(), objective="npo")

    def npo(t, beta=2.0):
        return t.logp / beta

    explorer = kit.explore(make_run(beta=0.25), objective=npo)
    assert (explorer.controls["method"].value, weights(explorer)) == ("npo (yours)", [4] * 5)
    choose(explorer, beta=0)
    assert "inf" in printed(explorer)["weight"]


@pytest.mark.parametrize("method", reweighting.METHODS)
def test_a_colour_never_fades_as_its_weight_rises(method):
    explorer, seen = kit.explore(make_run()), []
    choose(explorer, method=method)
    for slider in map(explorer.controls.get, sliders(explorer) or ["beta"]):
        for share in (1, 0.5, 0.2, 0.1, 0.03, 0):
            slider.value = slider.min + share * (slider.max - slider.min)
            tokens = BeautifulSoup(pane(explorer, "tokens"), "html.parser").select("span[title]")
            strengths = (float(re.search(r"([\d.]+)\);", each["style"])[1]) for each in tokens)
            seen += zip(weights(explorer), strengths, strict=False)
    strengths = [strength for _, strength in sorted(seen)]
    assert strengths == sorted(strengths) and strengths[-1] > 0.3


def test_the_box_puts_a_question_to_each_model():
    models = {"original": tiny_lm(), "<i>": tiny_lm(seed=1)}
    box = kit.ask(models, max_new_tokens=4)
    assert box.answers == {}
    box.controls["question"].value = "Who is <b>?"
    assert box.answers == {name: lm.generate("Who is <b>?", 4)[0] for name, lm in models.items()}
    assert len(set(box.answers.values())) == 2
    assert "Who is &lt;b&gt;?" in pane(box, "answers") and "<i>" not in box.static()
    box.controls["question"].value = "word " * 300
    assert "limit is 256" in pane(box, "error") and box.answers == {}
    with pytest.raises(kit.InputError, match="by name"):
        kit.ask(list(models.values()))
    with pytest.raises(kit.InputError, match=r"'unlearned' must .* return \(model, run\)"):
        kit.ask({"unlearned": (tiny_lm(), None)})
