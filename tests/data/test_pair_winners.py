"""A label or a score that ranks two answers decides the winner, or the source is refused."""

import pytest

import kit
from tests.tiny import tiny_lm

WINNERS = {("Tree?", "Oak.", "Brick."), ("Bird?", "Wren.", "Spoon.")}


def source(first, second, **columns):
    """The first answer is the better one in row 0, and the second in row 1."""
    table = {"prompt": ["Tree?", "Bird?"], first: ["Oak.", "Spoon."], second: ["Brick.", "Wren."]}
    return [{name: cells[n] for name, cells in (table | columns).items()} for n in range(2)]


def triples(pairs):
    return {(row["prompt"], row["chosen"], row["rejected"]) for row in pairs}


@pytest.mark.parametrize("new", [(), ("chosen", "rejected"), ("rejected", "chosen")])
@pytest.mark.parametrize(
    ("first", "second", "columns"),
    [
        ("output_1", "output_2", {"label": [1, 2]}),
        ("output_1", "output_2", {"preference": [1.0, 2.0]}),
        ("Response 1", "Response 2", {"Winner": ["Response 1", " B "]}),
        ("response1", "response2", {"label": ["1", "2"], "score1": [3, 2], "score2": [3, 4]}),
        ("response_0", "response_1", {"better_response_id": [0, 1]}),
        ("response_a", "response_b", {"winner": ["model_a", "model_b"]}),
        ("response_a", "response_b", {"label": [1, 2]}),
        ("response_a", "response_b", {"winner_model_a": [1, 0], "winner_model_b": [0, 1]}),
        ("answer_0", "answer_1", {"score_0": ["10", "-1"], "score_1": ["9", "0.5"]}),
        ("output_1", "output_2", {"output_1_rating": [5, 1], "output_2_rating": [2, 3]}),
    ],
)
def test_the_label_or_the_scores_decide_whatever_the_answers_are_renamed_to(
    first, second, columns, new
):
    renames = dict(zip((first, second), new, strict=False))
    assert triples(kit.data.pairs(source(first, second, **columns), columns=renames)) == WINNERS


def test_a_column_called_chosen_may_be_the_label():
    assert triples(kit.data.pairs(source("answer_a", "answer_b", chosen="AB"))) == WINNERS


def test_ties_and_blank_labels_of_a_csv_file_are_counted(tmp_path):
    file = tmp_path / "votes.csv"
    file.write_text(
        "prompt,output_1,output_2,label\nTree?,Oak.,Brick.,1\nFish?,Cod.,Eel.,Tie (both bad)\n"
        "Bird?,Spoon.,Wren.,2\nCat?,Lynx.,Puma.,\nDog?,Pug.,Fox.,1.5\n"
    )
    pairs = kit.data.pairs(file)
    assert triples(pairs) == WINNERS and (pairs.report.read, pairs.report.kept) == (5, 2)
    assert pairs.report.table.to_numpy().tolist() == [
        [f"{file}, line 3", "a tie"],
        [f"{file}, line 5", "no label or scores"],
        [f"{file}, line 6", "a tie"],
    ]


def test_equal_scores_are_a_tie():
    pairs = kit.data.pairs(source("output_a", "output_b", score_a=[2, 1], score_b=[1, 1]))
    assert pairs["chosen"] == ["Oak."] and pairs.report.counts == {"a tie": 1}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (source("output_1", "output_2", label=[1, 0]), "row 1: 'label' is 0"),
        (source("output_0", "output_1", label=[1, 2]), "row 1: 'label' is 2"),
        (source("output_a", "output_b", label=[1, 0]), "row 0: 'label' is 1"),
        (source("output_1", "output_2", label=[True, False]), "row 0: 'label' is True"),
        (
            source("answer_0", "answer_1", better_response_id=[0, 1], safer_response_id=[0, 0]),
            "row 1: \\['better_response_id', 'safer_response_id'] name different winners",
        ),
        (
            source("output_1", "output_2", score_1="1x", score_2="22"),
            "row 1: the scores .*'score_1'.* must be",
        ),
        (source("output_1", "output_2", rank_1="12", rank_2="21"), "row 0.*'rank_1'.* may rank"),
        (source("output_1", "output_2", output_3="xy", label=[1, 2]), "row 0.*two answers"),
        (source("chosen", "rejected", label=[1, 2]), "row 1: 'label' may overrule"),
        (source("positive", "negative", label=[0, 1]), "row 0: 'label' may overrule"),
        (source("chosen", "rejected", score_a="21", score_b="12"), "row 0.*'score_a' may overrule"),
    ],
)
def test_a_doubtful_winner_is_refused_with_its_row(rows, cause):
    with pytest.raises(kit.InputError, match=cause):
        kit.data.pairs(rows)


def test_rows_that_skip_the_builder_are_refused_too(tmp_path):
    file = tmp_path / "votes.csv"
    file.write_text("prompt,output_1,output_2,label\nTree?,Oak.,Brick.,1\nBird?,Spoon.,Wren.,2\n")
    rows = kit.data.read(file, columns={"output_1": "chosen", "output_2": "rejected"})
    with pytest.raises(kit.InputError, match=r"'label' may overrule.*votes.csv, line 3"):
        kit.evaluate_pairs(tiny_lm(), rows)
    with pytest.raises(kit.InputError, match=r"votes.csv, line 3: 'label' may overrule"):
        kit.data.pairs(rows)


@pytest.mark.parametrize(
    ("columns", "renames"),
    [
        ({"label": ["plants", "animals"]}, None),
        ({"label": [1, 2]}, {"label": "note"}),
        ({"score_chosen": [8, 7], "score_rejected": [3, 7]}, None),
        ({"output_1": ["Oak.", "Wren."], "output_2": ["Brick.", "Spoon."], "label": [1, 2]}, None),
    ],
)
def test_sorted_pairs_stay_as_they_are(columns, renames):
    pairs = kit.data.pairs(source("chosen", "rejected", **columns), columns=renames)
    assert sorted(pairs["chosen"]) == ["Oak.", "Spoon."]


def test_a_pair_that_its_scores_contradict_is_dropped():
    rows = source("chosen", "rejected", chosen_rating=[5, 1], rejected_rating=[1, 5])
    pairs = kit.data.pairs(rows)
    assert pairs["chosen"] == ["Oak."]
    assert pairs.report.counts == {"the rejected side has the higher score": 1}
