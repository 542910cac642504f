import random
import statistics
from collections import Counter

import pytest

import kit
from tests import pair_models

WORDS = [" cat", " red", " mat", " dog", " ran", " far", " art", " blue", " rain", " sea"]


@pytest.fixture
def words():
    return pair_models.tokenizer()


def row(rejected=" cat", chosen=(" red", " mat", " dog"), context="<s> we saw", **more):
    fields = {"context_with_chat_template": context, "rejected_decoded": rejected}
    return fields | {"multi_chosen_decoded": list(chosen)} | more


def rejected_counts(data, words):
    return Counter(words.decode([token]) for token in data["rejected_token_id"])


@pytest.mark.parametrize("kind", ["chat", "pieces"])
def test_a_row_keeps_its_one_bos_its_eos_and_its_order(kind):
    words = pair_models.tokenizer(kind)
    (result,) = kit.data.ftpo([row(chosen=[" red", "t", "</s>"], context="<s> we</s> saw")], words)
    names = [
        [words.convert_ids_to_tokens(t).lstrip("Ġ▁") for t in result[k]]
        for k in ("prompt_ids", "chosen_ids")
    ]
    assert names == [["<s>", "we", "</s>", "saw"], ["red", "t", "</s>"]]
    assert words.decode([result["chosen_ids"][0], result["chosen_ids"][1]]).strip() == "redt"


def test_drops(words):
    rows = [
        row(chosen=[" red", " red cat", " cat", " mat", " red", " dog"]),
        row(" The "),
        row(" cat sat"),
        row(context="<s> we saw art"),
        row(chosen=[" red", " mat"]),
        {"rejected_decoded": " cat"},
        {
            "context_with_chat_template": "<s> we",
            "rejected_decoded": " cat",
            "chosen_decoded": " sea",
        },
    ]
    data = kit.data.ftpo(rows, words, max_length=4)
    assert sorted(words.decode(ids) for ids in data["chosen_ids"]) == [" mat red dog", " sea"]
    assert dict(data.report.drops) == {
        "row 1": "the rejected token is a stop word",
        "row 2": "the rejected text is not one token",
        "row 3": "too long",
        "row 4": "too few alternatives",
        "row 5": "no context_with_chat_template, rejected_decoded or list multi_chosen_decoded",
    }
    assert list(data.report.notes.values()) == [3]
    assert (
        len(kit.data.ftpo([row(" the"), row(chosen=[" red"])], words, stop_words=(), min_chosen=1))
        == 2
    )
    with pytest.raises(kit.InputError, match="1 dropped: too long"):
        kit.data.ftpo([row()], kit.LM(pair_models.model(words), words, max_length=3))


def test_chosen_balancing_lowers_the_share_of_a_dominant_token(words):
    rows = [row(chosen=[" red"])] * 90 + [row(chosen=[" mat"])] * 6 + [row(chosen=[" dog"])] * 4
    for strength, red in ((0, 90), (0.5, 23), (1, 6)):  # the median is 6, and √(6 · 90) = 23.2
        data = kit.data.ftpo(rows, words, chosen_strength=strength, min_chosen=1)
        assert Counter(map(words.decode, data["chosen_ids"])) == {" red": red, " mat": 6, " dog": 4}
        assert data.report.counts["too few alternatives"] == 90 - red


@pytest.mark.parametrize(
    ("strength", "cap", "expected"),
    [
        (0.5, None, [32, 16, 4]),  # the median is 16, and √(16 · 64) = 32
        (0, None, [64, 16, 4]),
        (1, None, [16, 16, 4]),
        (0.5, 26, [16, 8, 2]),
        (0, 21, [16, 4, 1]),
        (0.5, 70, [50, 16, 4]),  # the rare tokens run short, so the frequent one tops up
    ],
)
def test_rejected_balancing(words, strength, cap, expected):
    rows = [row(" cat")] * 64 + [row(" sea")] * 16 + [row(" art")] * 4
    data = kit.data.ftpo(rows, words, rejected_strength=strength, max_rows=cap)
    assert rejected_counts(data, words) == dict(
        zip([" cat", " sea", " art"], expected, strict=True)
    )
    assert data.report.kept == len(data)


def test_a_cap_that_turns_balancing_off_warns(words):
    with pytest.warns(kit.KitWarning, match="stay unbalanced"):
        assert len(kit.data.ftpo([row(" cat")] * 9 + [row(" sea")], words, max_rows=50)) == 10


@pytest.mark.parametrize("seed", range(5))
def test_balancing_against_the_formula(words, seed):
    rng = random.Random(seed)
    strength = rng.random()

    def damped(counts):
        median = statistics.median(counts.values())
        return {key: round(min(n, n * (median / n) ** strength)) for key, n in counts.items()}

    rows = [
        row(
            rng.choices(WORDS[:4], [9, 5, 2, 1])[0],
            [" sea", *set(rng.choices(WORDS[4:9], [9, 5, 2, 1, 1], k=2))],
        )
        for _ in range(80)
    ]
    data = kit.data.ftpo(rows, words, rejected_strength=strength, min_chosen=1, seed=seed)
    assert rejected_counts(data, words) == damped(Counter(r["rejected_decoded"] for r in rows))
    data = kit.data.ftpo(
        rows, words, rejected_strength=0, chosen_strength=strength, min_chosen=1, seed=seed
    )
    found = Counter(words.decode([token]) for ids in data["chosen_ids"] for token in ids)
    assert found == damped(Counter(text for r in rows for text in r["multi_chosen_decoded"]))


def test_validation_is_by_prompt_and_survives_conversion(words):
    rows = [
        row(context=f"<s>{prompt}{text}", generation_raw=text)
        for prompt in WORDS
        for text in WORDS[:3]
    ]
    data = kit.data.final_token(kit.data.ftpo(rows, words, validation=0.2))
    train, held = ({ids[1] for ids in data[name]["prompt_ids"]} for name in ("train", "validation"))
    assert (len(train), len(held), train & held, data.report.kept) == (8, 2, set(), 30)


def test_final_token_rows_are_scored_at_one_token(words):
    rows = [{"prompt_ids": [0, 1, 5], "chosen_ids": [7, 8], "rejected_token_id": 1}]
    assert kit.data.final_token(rows, alternative="least_likely")[0]["chosen_ids"] == [7]
    encoder = kit.LM(pair_models.model(words), words).encoder
    (pair,) = encoder.encode(kit.data.final_token(rows))
    assert pair.spans == {"chosen": ((0, 1, 5), (8,)), "rejected": ((0, 1, 5), (1,))}
    couple = encoder.encode(kit.data.final_token(rows, unpaired=True))
    assert [(one.spans["answer"].targets, one.columns["label"]) for one in couple] == [
        ((8,), True),
        ((1,), False),
    ]
    with pytest.raises(kit.InputError, match="row 0: expected prompt_ids"):
        kit.data.final_token([row()])
    with pytest.raises(kit.InputError, match="Unknown alternative"):
        kit.data.final_token(rows, alternative="first")


@pytest.mark.parametrize(
    "options", [{"rejected_strength": 2}, {"min_chosen": 0}, {"stop_words": "the"}, {"seed": -1}]
)
def test_bad_options(words, options):
    with pytest.raises(kit.InputError, match=next(iter(options))):
        kit.data.ftpo([row()], words, **options)
