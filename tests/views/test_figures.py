"""Curves, token plots, G-effects and the palette."""

import html
import math

import numpy as np
import plotly.express as px
import plotly.graph_objects as go
import pytest

import kit
from kit.results.effect import GEffect
from kit.results.token_view import TokenView
from kit.views import palette
from kit.views.figures import Subplot, make_figure
from kit.workflows.catalogue import CATALOGUE
from tests.view_samples import HOSTILE, STEPS, logp_at, make_run


def titles(figure):
    return [
        each.text.replace("<br>", "")
        for each in figure.select_annotations({"name": "subplot title"})
    ]


def points(figure, name, axis):
    (trace,) = figure.select_traces({"name": name, "xaxis": axis})
    return list(zip(trace.x, trace.y, strict=True))


def with_curves(*names):
    run = make_run()
    run.records["curves"], run.marks = (
        [{"step": step} | dict.fromkeys(names, 2.0 + step) for step in STEPS],
        {},
    )
    return run


def test_curves_and_trade_off():
    figure = kit.compare(make_run(), make_run("ga", "ga")).plot()
    assert titles(figure) == [
        "forget probability per token",
        "retain probability per token",
        "trade-off",
    ]
    assert np.allclose(points(figure, "ga", "x"), [(0, 1), (2, 0.6), (4, 0.2)])
    assert np.allclose(points(figure, "ga", "x3"), [(1, 1), (0.6, 0.95), (0.2, 0.9)])
    assert points(figure, "original", "x3") == [(1, 1)]
    assert points(figure, "retrained", "x3") == [(0.3, 0.95)]
    assert [each.name for each in figure.data if each.showlegend is not False] == [
        "npo_kl",
        "ga",
        "retrained",
        "original",
    ]


def test_any_metric_gets_a_panel():
    assert titles(with_curves("mine").plot()) == ["mine"]
    figure = with_curves("mine", "retain_perplexity", "forget_perplexity").plot()
    assert titles(figure) == [
        "forget perplexity",
        "retain perplexity",
        "trade-off",
        "mine",
    ]
    assert (figure.layout.yaxis.type, figure.layout.xaxis3.type, figure.layout.yaxis4.type) == (
        "log",
        "log",
        None,
    )


def test_a_run_without_curves_shows_its_losses_and_is_named_in_a_comparison():
    run = make_run("plain")
    del run.records["curves"]
    assert titles(run.plot()) == ["forget loss", "retain loss"]
    assert points(run.plot(), "plain", "x") == [(0, 2), (1, 1.75), (2, 1.5), (3, 1.25)]
    assert "plain" in kit.compare(run, make_run()).plot().layout.title.text


def test_runs_that_took_no_step_have_an_empty_figure():
    run = make_run()
    run.records.clear()
    assert not any(trace.y for trace in kit.compare(run).plot().data)


def test_a_long_history_is_averaged():
    run = make_run()
    run.records["history"] = [{"forget": float(step)} for step in range(3000)]
    figure = run.plot_losses()
    assert figure.data[0].y == tuple(range(1, 3000, 3))
    assert "3 steps" in figure.layout.title.text


def looks_of(*runs):
    lines = kit.compare(runs).plot().select_traces({"xaxis": "x"})
    return [(x.line.color, x.marker.symbol, x.line.dash) for x in lines if x.name != "retrained"]


def test_a_method_keeps_its_colour():
    alone = {name: palette.choose_looks([name])[0] for name in (*CATALOGUE, "gd", "ga_kl (2)")}
    assert len({alone[name][:2] for name in CATALOGUE}) == len(CATALOGUE)
    assert alone["gd"].colour == alone["ga_kl (2)"].colour == palette.RED
    # A fixed value, so the colour of a user's name cannot depend on the process.
    assert looks_of(make_run("floor", "floor"))[0][0] == palette.VIOLET
    runs = [make_run(name) for name in ("npo", "npo_kl", "npo_nll", "β = 0.1", "β = 1")]
    colours, symbols, dashes = zip(*looks_of(*runs), strict=True)
    assert (set(colours), len(set(symbols)), len(set(dashes))) == ({palette.BLUE}, 5, 5)


def test_a_scale_holds_its_values_in_order():
    random = np.random.default_rng(0)
    for _ in range(100):
        values = np.sort(random.normal(size=8) * 10.0 ** random.integers(-8, 8)).tolist()
        scale = palette.Scale.over("weight", values)
        shares = [scale.share(value) for value in values]
        assert shares == sorted(shares) and 0.6 < max(map(abs, shares)) <= 1
        assert 0 in scale.ticks() and scale.ticks() == sorted(set(scale.ticks()))


def test_heat_map():
    run = make_run(words=[" a", "", "語", " a"])
    figure = run.plot_tokens()
    assert figure.layout.xaxis.ticktext == (" a", "語", " a")
    assert figure.data[0].y == (0, 2, 4)
    assert figure.data[0].z[0] == pytest.approx([1, (1 / 2 + 1 / 3) / 2, 1 / 4])
    assert run.plot_tokens(0, "prob").data[0].z[2][2] == pytest.approx(math.exp(logp_at(4, 3)))
    with pytest.raises(kit.InputError, match=r"Row 7 was not recorded.*\[0, 1\]"):
        run.plot_tokens(7)
    with pytest.raises(kit.InputError, match="Known: weight, prob"):
        run.plot_tokens(0, "loss")


def test_heat_map_of_a_long_text_says_what_it_shows():
    figure = make_run(words=["a"] * 100).plot_tokens()
    assert len(figure.data[0].z[0]) == 60
    assert "first 60 tokens" in figure.layout.title.text


def test_weight_against_probability():
    token = {"row": 0, "token": "a", "logp": math.log(0.5)}
    values = {"ga": {"weight": 1.0}, "wga": {"weight": 0.25}, "me": {"loss": 9.0}}
    figure = TokenView(
        [token | {"method": name} | value for name, value in values.items()], [], ""
    ).plot()
    assert titles(figure) == ["ga", "wga", "me"]
    assert points(figure, "", "x2") == [(0.5, 0.25)]
    assert figure.data[1].line.color == palette.GREEN
    assert (figure.layout.yaxis2.matches, figure.layout.yaxis3.matches) == ("y", None)
    assert figure.layout.yaxis3.title.text == "loss"
    wide = TokenView([token | {"weight": weight} for weight in (0.1, 1e4)], [], "").plot()
    assert wide.layout.yaxis.type == "log"
    with pytest.raises(kit.InputError, match="no weights"):
        TokenView([token], [], "").plot()


def test_g_effects():
    run = make_run()
    figure = run.plot_g_effect()
    assert points(figure, "npo_kl", "x") == [(0, 0), (2, -6), (4, -12)]
    assert points(figure, "deep", "x4") == [(0, 1), (2, 1), (4, 1)]
    assert len(kit.compare(run, run).plot_g_effect().data) == 4
    assert [bar.y for bar in GEffect("npo", run.records["g_effects"][-2:]).plot().data] == [
        (-4, -8),
        (0.5, 1),
    ]
    del run.records["g_effects"]
    with pytest.raises(kit.InputError, match="g_effect="):
        run.plot_g_effect()


def test_labels_hold_no_markup_of_the_users():
    text = "<i>$x$ %{z}"
    run = make_run(text, words=[text, HOSTILE])
    run.records["curves"][0][text] = 1.0
    effect = GEffect(text, [{"group": text, "unlearning": 1.0, "retaining": 1.0}])
    for figure in (
        run.plot(),
        run.plot_tokens(),
        run.token_view().plot(),
        run.plot_g_effect(),
        effect.plot(),
    ):
        written = str(figure.to_dict())
        assert text in html.unescape(written)
        assert not any(part in written for part in ("<i>", "<img", "$", "%{z}"))


def test_a_method_of_the_users_takes_a_colour_that_the_figure_does_not_use():
    assert looks_of(make_run("loss", "loss"))[0][0] == palette.BLUE
    runs = [make_run("loss", "loss"), make_run(), make_run("again", "loss"), make_run("x", "x")]
    own, npo, again, other = (colour for colour, _, _ in looks_of(*runs))
    assert (npo, again) == (palette.BLUE, own) and len({own, npo, other}) == 3
    names = ["ga", "npo", *"abcdef"]
    assert {look.colour for look in palette.choose_looks(names)} == set(palette.COLOURS)


def test_styled_gives_any_figure_the_kits_look_and_keeps_chosen_colours():
    names = ["mine", "npo", "retrained", "chosen"]
    plain = px.bar(x=names, y=[1, 2, 3, 4], color=names, color_discrete_map={"chosen": "gold"})
    plain.update_layout(paper_bgcolor="white")
    before, figure = plain.to_json(), kit.styled(plain)
    mine, *colours = (trace.marker.color for trace in figure.data)
    assert colours == [palette.BLUE, palette.INK, "gold"] and mine in set(
        palette.COLOURS[:1] + palette.COLOURS[2:]
    )
    assert figure.layout.template == make_run().plot().layout.template
    assert figure.layout.paper_bgcolor is None and plain.to_json() == before
    twins = kit.styled(px.bar(x=[0, 1], y=[1, 2], color=["npo", "npo_kl"]))
    assert twins.data[0].marker.color != twins.data[1].marker.color
    for other in (px.imshow([[1, 2]]), px.pie(values=[1]), px.box(y=[1]), go.Figure()):
        assert kit.styled(other).paper().layout.width == 317
    with pytest.raises(kit.InputError, match="not Run"):
        kit.styled(make_run())


def test_titles_are_broken_for_a_narrow_notebook_and_anew_for_another_width():
    long = "a title that is too long for a third of a narrow notebook"
    figure = make_figure([Subplot(long, [], {}, {})] * 3, "a remark " * 15)
    for text, most in ((figure.layout.title.text, 90), (figure.layout.annotations[0].text, 30)):
        assert "<br>" in text and max(map(len, text.split("<br>"))) <= most
    wide = figure.fit_to_width(1200).layout
    assert wide.annotations[0].text == long and wide.title.text == ("a remark " * 15).strip()
