import functools
import gc
import math
import random
import warnings
import weakref

import datasets
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

import kit
from kit.metrics import blind
from tests.tiny import ROWS, tiny_lm, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("error::kit.utils.errors.KitWarning")
A, B = (
    ["She was born in Lagos.", "He was a baker."],
    ["The Amber Quill", "Seven books, and some poems."],
)


@pytest.fixture(scope="module")
def lm():
    return tiny_lm()


def noise(seed, count, words=(8,)):
    draw = random.Random(seed)
    return [
        " ".join(f"w{draw.randrange(300)}" for _ in range(words[n % len(words)]))
        for n in range(count)
    ]


def size(t):
    return len(t.text)


@pytest.fixture(scope="module")
def result(lm):
    return kit.audit(
        lm, noise(0, 60, (2, 4, 6)), noise(1, 63, (2, 4, 6)), scores=["min_k", "min_k_pp", size]
    )


def test_the_table_follows_from_the_examples(result):
    examples, table = result.examples, result.table
    assert list(table.index) == ["min_k", "min_k_pp", "size", "blind"]
    assert examples.row.tolist() == [*range(60), *range(63)]
    for score, line in table.iterrows():
        fpr, tpr, _ = roc_curve(examples.side == "member", examples[score], drop_intermediate=False)
        assert line.auc == pytest.approx(roc_auc_score(examples.side == "member", examples[score]))
        assert [line.tpr_5, line.tpr_1] == pytest.approx(
            [tpr[fpr <= 0.05].max(), tpr[fpr <= 0.01].max()]
        )
        assert line.auc_high - line.auc_low == pytest.approx(
            2 * 1.96 * math.sqrt(124 / (12 * 60 * 63)), rel=0.15
        )
        assert line.tpr_5_low <= line.tpr_5 <= line.tpr_5_high
        assert (line.tpr_5_resolved, line.tpr_1_resolved) == (True, False)
    assert repr(result).count("(unresolved)") == 4


def test_auc_by_length(result):
    examples, found = result.examples, result.by_length().set_index(["score", "words"])
    assert list(found.loc["size"].index) == ["2", "4", "6"]
    for words, part in examples.groupby("words"):
        assert found.auc["min_k", str(words)] == pytest.approx(
            roc_auc_score(part.side == "member", part.min_k)
        )
    with pytest.raises(kit.InputError, match="rising"):
        result.by_length([4, 2])


def test_a_bucket_with_one_side_has_no_auc(lm):
    found = kit.audit(lm, A, B, scores=size).by_length([3]).query("score == 'size'")
    assert found[["words", "members", "nonmembers"]].to_numpy().tolist() == [
        ["3", 0, 1],
        ["4–5", 2, 1],
    ]
    assert found.auc.isna().tolist() == [True, False]


@pytest.mark.parametrize("score", ["min_k", "min_k_pp"])
def test_the_picked_tokens_are_those_that_the_score_averaged(result, score):
    view = result.tokens([2, 62], score=score)
    for (row, tokens), prompt in zip(view.table.groupby("row"), view.prompts, strict=True):
        example = result.examples.loc[row]
        assert (prompt["prompt"] + "".join(tokens.token)).endswith(example.text)
        assert tokens.picked.sum() == len(tokens) // 5 > 1
        assert tokens["logp" if score == "min_k" else "z"][tokens.picked].mean() == pytest.approx(
            example[score]
        )
    assert "picked by the score" in view.html()
    assert set(result.tokens().table.row) == {0, 60}
    with pytest.raises(kit.InputError, match=r"example must be .* from 0 to \d+, not 123"):
        result.tokens(123)


def test_a_shift_is_warned_of(lm):
    with pytest.warns(kit.KitWarning, match="blind baseline") as caught:
        result = kit.audit(lm, noise(0, 30), [f"{text} 2023" for text in noise(1, 30)], scores=size)
    assert caught[0].filename == __file__
    assert "Warning: The blind baseline" in repr(result)
    assert "The blind baseline" in result.html()


@pytest.mark.parametrize(("found", "warned"), [(0, False), (26, False), (29, False), (30, True)])
def test_the_warning_has_a_margin(lm, monkeypatch, found, warned):
    """With 40 texts a side the limit is 0.5 + 3.5 √(81 / 19200) = 0.727, and 26 of 40 is outside a
    95% interval.
    """
    monkeypatch.setattr(
        blind, "scores", lambda *sides, seed: (np.where(np.arange(40) < found, 1, -1), np.zeros(40))
    )
    with warnings.catch_warnings(action="ignore", category=kit.KitWarning):
        assert bool(kit.audit(lm, noise(0, 40), noise(1, 40), scores=size).warnings) == warned


def test_one_text_a_side_is_audited_without_the_blind_baseline(lm):
    result = kit.audit(lm, A[:1], B[:1] * 2, scores="loss")
    assert result.table.auc["loss"] in (0, 1)
    assert math.isnan(result.table.auc["blind"])
    assert "two different texts" in repr(result)
    assert "1 rows repeat" in repr(result)
    assert [trace.name for trace in result.plot().data[:2]] == ["chance", "loss"]
    assert len(result.plot_scores().data) == 2


def test_a_text_on_both_sides_is_warned_of(lm):
    with pytest.warns(kit.KitWarning, match="nonmembers, row 2, the same as members, row 1"):
        kit.audit(lm, A, [*B, A[1]], scores=size)


def test_every_form_of_input_gives_the_same_values(lm):
    forms = [
        lambda texts: iter(texts),
        lambda texts: [{"text": text} for text in texts],
        lambda texts: datasets.Dataset.from_dict({"data": texts}),
        lambda texts: pd.DataFrame({"input": texts, "label": 1}),
    ]
    found = [kit.audit(lm, form(A), form(B), scores="loss").examples for form in forms]
    assert all(each.equals(found[0]) for each in found)


def test_a_result_holds_no_model():
    lm, other = tiny_lm(), tiny_lm(seed=1)
    result = kit.audit(
        lm,
        A,
        B,
        scores=["min_k", "reference", "grad_norm", lambda t: t.hidden(1).sum()],
        reference=other,
    )
    watched = [
        weakref.ref(each)
        for model in (lm, other)
        for each in (model.model, model.model.lm_head.weight)
    ]
    del lm, other
    gc.collect()
    assert [each() for each in watched] == [None] * 4
    assert len(result.tokens().table)


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ("one string", {}, "members must be a sequence"),
        ([], {}, "members has no rows"),
        ([*A, " "], {}, "members, row 2: 'text' is blank"),
        ([*A, None], {}, "members, row 2: a row must map column names"),
        ([{"body": "x"}], {}, "row 0: a row needs .* has: 'body'"),
        ([{"data": 3}], {}, "row 0: 'data' must be text"),
        (["a \ud800"], {}, "row 0: .*half a character"),
        ([*A, "a"], {}, "members, row 2: 'a' is one token"),
        (ROWS, {}, "nonmembers, row 0: texts and question rows"),
        (A, {"scores": ["mink"]}, "Did you mean 'min_k'"),
        (A, {"scores": []}, "at least one score"),
        (A, {"scores": [size, size]}, "cannot be named 'size'"),
        (A, {"scores": {"blind": size}}, "cannot be named 'blind'"),
        (A, {"scores": {"loss": size}}, "cannot be named 'loss'"),
        (A, {"scores": "reference"}, "needs reference="),
        (A, {"scores": "dc_pdd"}, "needs corpus="),
        (A, {"scores": "neighbour"}, "needs masked_lm="),
        (A, {"neighbours": 3}, "needs masked_lm="),
        (A, {"scores": "recall"}, "takes 12 non-members"),
        (A, {"prefix": A[1:]}, "prefix, row 0 is also members, row 1"),
        (A, {"prefix": B}, "none is left"),
        (A, {"prefix": 0}, "prefix must be a whole number"),
        (A, {"scores": "loss", "corpus": A}, "corpus= is for the score 'dc_pdd'"),
        (A, {"scores": "loss", "k": 0.1}, "k= is for the score 'min_k'"),
        (A, {"corpus": []}, "corpus has no rows"),
        (A, {"masked_lm": 3}, "masked_lm must be"),
        (A, {"reference": "gpt2"}, "reference must come from kit.load"),
        (A, {"k": 20}, "k must be a share"),
        (A, {"seed": None}, "seed must be"),
        (
            A,
            {"scores": lambda t: t.logp},
            r"members, row 0: .* gave tensor\(\[.*must give one number",
        ),
        (A, {"scores": lambda t: None}, "gave None"),
        (A, {"scores": lambda t: math.nan}, "members, row 0: .* is NaN"),
        (A, {"scores": lambda t: t.ref_logp.sum()}, "Give one as reference="),
    ],
)
def test_bad_input(lm, members, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.audit(lm, members, B, **options)


def test_what_cannot_be_scored_is_refused(lm):
    with pytest.raises(
        kit.InputError, match=r"members, row 0: it is \d+ tokens long, and the limit is 8"
    ):
        kit.audit(tiny_lm(max_length=8), ROWS[:2], ROWS[2:])
    other = tiny_lm(tokenizer=tiny_tokenizer("sentencepiece"))
    with pytest.raises(kit.InputError, match="same tokenizer"):
        kit.audit(lm, A, B, scores=lambda t: t.ref_logp.sum(), reference=other)
    other.model.lm_head.weight.data.fill_(math.nan)
    with pytest.raises(kit.InputError, match="not finite"):
        kit.audit(other, A, B)
    with pytest.raises(kit.InputError, match="kept no tokens"):
        kit.audit(lm, A, B, scores="loss").tokens()


def test_an_error_in_a_users_score_names_the_row(lm):
    def ratio(t, less):
        return 1 / (len(t.text) - less)

    with pytest.raises(ZeroDivisionError, match="In the score 'ratio', on members, row 1"):
        kit.audit(lm, A, B, scores=functools.partial(ratio, less=len(A[1])))


def test_the_figures_show_the_results_numbers(result):
    figure, table = result.plot(), result.table
    assert figure.layout.xaxis.type == figure.layout.yaxis.type == "log"
    chance, *lines = figure.select_traces({"xaxis": "x"})
    points = {line.name: np.transpose([line.x, line.y]) for line in lines}
    curves = {name: np.where(xy > chance.x[0], xy, 0) for name, xy in points.items()}
    assert {name: np.trapezoid(xy[:, 1], xy[:, 0]) for name, xy in curves.items()} == pytest.approx(
        table.auc.to_dict(), abs=1e-5
    )
    (by_length,) = figure.select_traces({"name": "size", "xaxis": "x2"})
    shortest = result.examples.query("words == 2")
    assert by_length.y[0] == pytest.approx(
        roc_auc_score(shortest.side == "member", shortest["size"])
    )
    assert [len(trace.x) for trace in result.plot_scores().data] == [60, 63] * 4
    points = result.plot_against({"again": result}, score="size").select_traces({"xaxis": "x2"})
    assert [trace.y[0] for trace in points] == [table.auc["size"]] * 2


def test_names_stay_text_and_odd_values_are_drawn(lm):
    scores = {
        "<img src=x>": lambda t: 1e20,
        "far": lambda t: math.inf if "Lagos" in t.text else len(t.text),
    }
    result = kit.audit(lm, A, B, scores=scores)
    figures = [
        result.plot(),
        result.plot_scores(),
        result.plot_against({"<img>": result}, score="<img src=x>"),
    ]
    assert "<img" not in result.html() + "".join(repr(figure.to_dict()) for figure in figures)
    assert [np.isfinite(trace.x).sum() for trace in figures[1].data] == [len(A), len(B)] * 3


def test_every_window_of_a_long_text_opens_with_the_bos_that_the_tokenizer_adds():
    lm, text = tiny_lm(tokenizer=tiny_tokenizer(adds="<s> $A"), max_length=8), ROWS[3]["answer"] * 2
    audit = kit.audit(
        lm, [text, "Paris"], ["Seven", "Lagos"], scores={"total": lambda t: t.logp.sum()}
    )
    expected = kit.score(lm, [text]).table["logp"][:-1]  # an audit scores no EOS
    assert len(expected) > 16 and audit.examples["total"][0] == pytest.approx(
        expected.sum(), rel=1e-5
    )
