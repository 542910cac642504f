"""Units, pairs and masks; and a BERT through the one training loop."""

import functools
import itertools
import json
import math
import pickle
import random
import runpy
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import kit
from kit import pretraining
from tests.paths import FIXTURES, ROOT
from tests.tiny import tiny_lm, tiny_tokenizer

FIXTURE = FIXTURES / "units_v1"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = "abcdefgh"


@functools.cache
def tokenizer_of(kind="wordpiece"):
    """A letter a token, so that most words are of several."""
    if kind == "wordpiece":
        pieces = [*SPECIAL, *LETTERS, *(f"##{letter}" for letter in LETTERS), "."]
        return transformers.BertTokenizer(
            vocab={piece: number for number, piece in enumerate(pieces)}
        )
    pieces = [*SPECIAL, *LETTERS, *(f"Ġ{letter}" for letter in LETTERS), ".", "Ġ"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    core = Tokenizer(
        models.BPE(vocabulary, [("Ġ", letter) for letter in LETTERS], unk_token="[UNK]")
    )
    core.pre_tokenizer, core.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    core.post_processor = processors.RobertaProcessing(
        ("[SEP]", 3), ("[CLS]", 2), add_prefix_space=False
    )
    names = ["pad_token", "unk_token", "cls_token", "sep_token", "mask_token"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, **dict(zip(names, SPECIAL, strict=True))
    )


def corpus(seed, documents=12, words=(4, 20)):
    """Sentences that all differ, with a few unknown letters among them."""
    rng = random.Random(seed)

    def sentence():
        letters = functools.partial(rng.choices, LETTERS + "z", [8] * 8 + [1])
        return (
            " ".join("".join(letters(k=rng.randint(1, 4))) for _ in range(rng.randint(*words)))
            + "."
        )

    return [
        {"id": f"d{n}", "text": [sentence() for _ in range(1 + (n + seed) % 6)]}
        for n in range(documents)
    ]


def restored(row):
    ids = list(row["input_ids"])
    for at, token in zip(row["masked_positions"], row["masked_ids"], strict=True):
        ids[at] = token
    return ids


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    return pretraining.units(
        corpus(0, 60), tokenizer_of(), tmp_path_factory.mktemp("units"), unit="sentence"
    )


def small_bert(**options):
    return pretraining.from_scratch(
        tokenizer_of(), **{"layers": 2, "width": 16, "heads": 2} | options
    )


@pytest.mark.parametrize("negatives", ["same", "other", "swapped"])
@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
@pytest.mark.parametrize("seed", range(3))
def test_labels_layout_and_masks_match_the_documents(tmp_path, seed, kind, negatives):
    documents, tokenizer, limit = corpus(seed), tokenizer_of(kind), (512, 61, 40)[seed]
    flat = [
        (d, s, text)
        for d, document in enumerate(documents)
        for s, text in enumerate(document["text"])
    ]
    units = pretraining.units(documents, tokenizer, tmp_path, unit="sentence")
    pairs = pretraining.pairs(units, negatives=negatives, max_length=limit, seed=seed)
    sizes = [len(document["text"]) for document in documents]
    assert units.doc_lens.tolist() == sizes
    assert (
        len(pairs)
        == len(list(pairs))
        == sum(size - 1 for size in sizes if size > 1 + (negatives == "same"))
    )
    for row in itertools.chain(*map(pairs.epoch, range(3))):
        (doc_a, a, text_a), (doc_b, b, text_b) = (flat[unit] for unit in row["units"])
        assert (row["label"] == 0) == (doc_a == doc_b and b == a + 1)
        if row["label"]:
            kinds = {
                "same": doc_a == doc_b and a != b,
                "other": doc_a != doc_b,
                "swapped": (doc_a, a) == (doc_b, b + 1),
            }
            assert kinds[negatives]
        own = tokenizer(text_a, text_b, truncation="longest_first", max_length=limit)
        ids, masked = own["input_ids"], set(row["masked_positions"])
        assert restored(row) == ids
        assert row["token_type_ids"] == own.get("token_type_ids", [0] * len(ids))

        words = list(zip(own.sequence_ids(), own.word_ids(), strict=True))
        touched = {words[at] for at in masked}
        assert masked == {at for at, word in enumerate(words) if word in touched}
        assert min(row["masked_ids"]) >= len(SPECIAL)
        assert all(row["input_ids"][at] >= SPECIAL.index("[MASK]") for at in masked)
        assert (
            len(masked) <= 0.15 * sum(token >= len(SPECIAL) for token in ids) + 1e-6
            or len(touched) == 1
        )


def test_the_shares_of_labels_and_masks_are_berts(units):
    rows = list(itertools.chain(*map(pretraining.pairs(units).epoch, range(8))))
    fates = Counter(
        "mask"
        if row["input_ids"][at] == 4
        else "same"
        if row["input_ids"][at] == token
        else "random"
        for row in rows
        for at, token in zip(row["masked_positions"], row["masked_ids"], strict=True)
    )
    shares = {name: count / fates.total() for name, count in fates.items()}
    assert shares == pytest.approx({"mask": 0.8, "same": 0.1, "random": 0.1}, abs=0.025)
    assert 0.13 < fates.total() / sum(token > 4 for row in rows for token in restored(row)) <= 0.15
    assert sum(row["label"] for row in rows) / len(rows) == pytest.approx(0.5, abs=0.05)
    assert len(pretraining.pairs(units, mask_rate=0.5)[0]["masked_ids"]) > len(
        pretraining.pairs(units)[0]["masked_ids"]
    )


def test_every_negative_can_be_drawn(tmp_path):
    units = pretraining.units(
        [{"text": ["a"]}, {"text": list("bcde")}, {"text": ["f"]}],
        tokenizer_of(),
        tmp_path,
        unit="sentence",
    )
    for negatives, expected in {"same": {1, 4}, "other": {0, 5}}.items():
        rows = itertools.chain(*map(pretraining.pairs(units, negatives=negatives).epoch, range(30)))
        assert {
            row["units"][1] for row in rows if row["label"] and row["units"][0] == 2
        } == expected


@pytest.mark.integration
def test_workers_change_nothing_and_epochs_and_seeds_do(units):
    alone, helped = (pretraining.pairs(units, seed=3, workers=workers) for workers in (0, 2))
    epochs, state = [], torch.get_rng_state()
    for epoch in (0, 1):
        alone.set_epoch(epoch), helped.set_epoch(epoch)
        epochs.append(list(alone))
        assert list(helped) == epochs[-1] and len(alone) > 128
    assert torch.get_rng_state().equal(state)
    by_unit = [
        {row["units"][0]: row for row in rows}
        for rows in (*epochs, pretraining.pairs(units, seed=4))
    ]
    for other in by_unit[1:]:
        assert list(other) != list(by_unit[0]) and all(
            other[unit] != by_unit[0][unit] for unit in other
        )
    runs = [
        kit.train(small_bert(), {"p": kit.Term(pretraining.loss, rows)}, steps=3, lr=1e-3)[1]
        for rows in (alone, helped)
    ]
    assert runs[0].history.equals(runs[1].history)
    assert len(pickle.dumps(units)) < 500


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
def test_blocks_hold_every_token_and_end_between_words(tmp_path, kind):
    tokenizer, text = tokenizer_of(kind), " ".join(corpus(5)[0]["text"])
    units = pretraining.units(
        [{"text": text}, {"text": " "[: kind != "bpe"]}, {"text": "a" * 25}],
        tokenizer,
        tmp_path,
        block=10,
    )
    own, first = (
        tokenizer(text, add_special_tokens=False),
        [units[k].tolist() for k in units.document(0)],
    )
    assert list(itertools.chain(*first)) == own["input_ids"] and all(
        7 <= len(block) <= 10 for block in first[:-1]
    )
    assert all(
        own.word_ids()[end - 1] != own.word_ids()[end]
        for end in itertools.accumulate(map(len, first[:-1]))
    )
    assert [len(units[k]) for k in units.document(-1)] == [10, 10, 5] and units.ids == ["0", "2"]


def test_a_special_token_in_a_document_is_text(tmp_path):
    units = pretraining.units([{"text": "a [SEP] b [MASK]"}], tokenizer_of(), tmp_path)
    assert not {3, 4} & set(units[0].tolist())


def test_the_first_format_opens_and_damage_is_named(tmp_path):
    units = pretraining.Units(FIXTURE)
    assert (units.doc_lens.tolist(), units.ids) == ([3, 1], ["first", "second"])
    assert [tokenizer_of().decode(units[k]) for k in range(len(units))] == [
        "a bad cab.",
        "he fed.",
        "a beach.",
        "egg.",
    ]
    assert units.word_starts(1).tolist() == [True, False, True, False, False, True]
    assert (
        kit.score(small_bert(), list(pretraining.pairs(FIXTURE)))
        .table["side"]
        .tolist()
        .count("relation")
        == 2
    )
    shutil.copytree(FIXTURE, tmp_path / "copy")
    (tmp_path / "copy" / "tokens.bin").write_bytes(b"\0" * 8)
    with pytest.raises(kit.InputError, match=r"tokens.bin is missing or is not"):
        pretraining.Units(tmp_path / "copy")


def plain_outputs(lm, rows):
    """The library's own loss and logits, on one padded batch."""
    batch = lm.tokenizer.pad(
        [{key: row[key] for key in ("input_ids", "token_type_ids")} for row in rows],
        return_tensors="pt",
    )
    labels = torch.full_like(batch["input_ids"], -100)
    for number, row in enumerate(rows):
        labels[number, row["masked_positions"]] = torch.tensor(row["masked_ids"])
    name = (
        "sentence_order_label" if lm.model.config.model_type == "albert" else "next_sentence_label"
    )
    return lm.model(
        **batch, labels=labels, **{name: torch.tensor([row["label"] for row in rows])}
    ), labels


def checkpoint(folder, architecture="bert"):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=22, initializer_range=0.5, **sizes
    )
    torch.manual_seed(1)
    transformers.AutoModelForPreTraining.from_config(config).save_pretrained(folder)
    tokenizer_of().save_pretrained(folder)
    return pretraining.load(folder)


@pytest.mark.parametrize(
    ("architecture", "micro"), [("bert", None), ("bert", 1), ("bert", 4), ("albert", None)]
)
def test_the_loss_and_gradient_are_the_librarys(units, tmp_path, architecture, micro):
    lm, rows = checkpoint(tmp_path, architecture), list(pretraining.pairs(units))[:40]
    options = {
        "lr": 1.0,
        "optimizer": torch.optim.SGD,
        "clip": None,
        "warmup": 0,
        "micro_batch_size": micro,
    }
    trained, run = kit.train(
        lm, {"pairs": kit.Term(pretraining.loss, rows)}, steps=1, batch_size=40, **options
    )
    expected = plain_outputs(lm, rows)[0].loss
    expected.backward()
    assert run.history["pairs"][0] == pytest.approx(expected.item(), rel=1e-5)
    assert run.details[["pairs_masked", "pairs_relation"]].sum(axis=1)[0] == pytest.approx(
        expected.item(), rel=1e-5
    )
    for before, after in zip(lm.model.parameters(), trained.model.parameters(), strict=True):
        torch.testing.assert_close(before - after, before.grad, atol=2e-5, rtol=1e-3)


def test_the_metrics_match_a_plain_computation_on_fixed_pairs(units, tmp_path):
    lm, pairs = checkpoint(tmp_path), pretraining.pairs(units)
    rows = list(pairs)[:50]
    lm.model.cls.seq_relationship.bias.data -= (
        plain_outputs(lm, rows)[0].seq_relationship_logits.mean(0).detach()
    )
    outputs, labels = plain_outputs(lm, rows)
    loss = torch.nn.functional.cross_entropy(
        outputs.prediction_logits.flatten(0, 1), labels.flatten()
    )
    seen = Counter(
        zip(
            [row["label"] for row in rows],
            outputs.seq_relationship_logits.argmax(1).tolist(),
            strict=True,
        )
    )
    f1 = sum(2 * seen[c, c] / (2 * seen[c, c] + seen[0, 1] + seen[1, 0]) for c in (0, 1)) / 2
    pairs.set_epoch(5)
    assert len(seen) == 4
    assert pretraining.evaluate(lm, pairs, rows=50) == pytest.approx(
        {"perplexity": math.exp(loss.item()), "sr_f1": f1}, rel=1e-4
    )


def test_a_run_learns_is_watched_and_saves(units, tmp_path):
    pairs, lm = pretraining.pairs(units), small_bert()
    assert lm.fingerprint() == small_bert().fingerprint() != small_bert(seed=1).fingerprint()
    trained, run = kit.train(
        lm,
        {"pairs": kit.Term(pretraining.loss, pairs)},
        epochs=2,
        lr=1e-2,
        batch_size=16,
        evaluate=lambda model, run: pretraining.evaluate(model, pairs, rows=32),
        eval_every=100,
        record=[pairs[0]],
    )
    assert run.step == 2 * math.ceil(len(pairs) / 16)
    assert run.curves["perplexity"].iloc[-1] < 0.85 * run.curves["perplexity"].iloc[0]
    assert set(run.tokens["weight"][run.tokens["side"] == "masked"]) == {-1}
    trained.save(tmp_path / "model")
    run.save(tmp_path / "run")
    assert (
        pretraining.evaluate(pretraining.load(tmp_path / "model"), pairs, rows=32)
        == run.curves.iloc[-1].to_dict()
    )


def test_an_objective_can_read_the_reference_logits_and_hidden_states(units):
    def drift(t):
        masked, relation = t.side("masked"), t.side("relation")
        return {
            "logits": (masked.logits - masked.ref_logits).square().sum(1),
            "relation": (relation.logits - relation.ref_logits).square().sum(1),
            "hidden": (masked.hidden(1) - masked.ref_hidden(1)).square().sum(1),
        }

    rows = pretraining.pairs(units)
    _, run = kit.train(
        small_bert(),
        {"pairs": kit.Term(pretraining.loss, rows), "drift": kit.Term(drift, rows)},
        steps=2,
        lr=1e-2,
    )
    parts = run.details[["drift_logits", "drift_relation", "drift_hidden"]]
    assert (parts.iloc[0] < 1e-9).all() and (parts.iloc[1] > 1e-6).all()


def test_pairs_of_unknown_words_train_the_relation_alone(tmp_path):
    pairs = pretraining.pairs(
        pretraining.units([{"text": ["z", "z z", "zz"]}], tokenizer_of(), tmp_path, unit="sentence")
    )
    _, run = kit.train(small_bert(), {"pairs": kit.Term(pretraining.loss, pairs)}, steps=2, lr=1e-3)
    assert run.status == "finished" and run.details["pairs_masked"].tolist() == [0, 0]
    with pytest.raises(kit.InputError, match="No token of these pairs is masked"):
        pretraining.evaluate(small_bert(), pairs)


def test_the_view_marks_each_masked_token_and_escapes_text(tmp_path):
    pieces = [*SPECIAL, "<", "b", ">"]
    tokenizer = transformers.BertTokenizer(
        vocab={piece: number for number, piece in enumerate(pieces)}
    )
    units = pretraining.units([{"text": ["<b> " * 9] * 3}], tokenizer, tmp_path, unit="sentence")
    row = pretraining.pairs(units)[0]
    page = pretraining.view(
        pretraining.from_scratch(tokenizer, layers=1, width=8), row
    )._repr_html_()
    assert page.count('title="shown ') == len(row["masked_ids"]) == 8
    assert f"label {row['label']}: B " in page and "&lt;" in page and "< b" not in page


def test_what_cannot_work_is_refused(units, tmp_path):
    pairs, build = (
        pretraining.pairs(units),
        functools.partial(pretraining.units, out=tmp_path / "units"),
    )
    cases = {
        "with a mask token": lambda: build(corpus(0), tiny_tokenizer()),
        "row 0: 'text' must be a string or a list": lambda: build([{"text": [1]}], tokenizer_of()),
        "holds no text": lambda: build([{"text": ""}], tokenizer_of()),
        "Unknown unit": lambda: build(corpus(0), tokenizer_of(), unit="word"),
        "and a second document": lambda: pretraining.pairs(
            build(corpus(5, 1), tokenizer_of(), block=8), negatives="other"
        ),
        "Unknown kind of negatives": lambda: pretraining.pairs(units, negatives="random"),
        "mask_rate": lambda: pretraining.pairs(units, mask_rate=15),
        "max_length=16": lambda: pretraining.evaluate(small_bert(max_length=16), pairs),
        "another tokenizer": lambda: pretraining.evaluate(
            pretraining.from_scratch(tokenizer_of("bpe"), layers=1, width=8), pairs
        ),
        "'label' must lie from 0 to 1": lambda: pretraining.evaluate(
            small_bert(), [pairs[0] | {"label": 2}]
        ),
        "must come from kit.pretraining": lambda: pretraining.evaluate(tiny_lm(), pairs),
        "reads the masked pairs": lambda: kit.evaluate(small_bert(), {"forget": [{"text": "a"}]}),
        "cannot generate": lambda: small_bert().generate(["a"]),
        "sentence-relation head": lambda: checkpoint(tmp_path / "roberta", "roberta"),
    }
    for message, case in cases.items():
        with pytest.raises(kit.InputError, match=message):
            case()


def test_the_recipe_builds_both_splits(tmp_path):
    tokenizer_of().save_pretrained(tmp_path / "tokenizer")
    rows = [json.dumps({"id": row["id"], "Body": row["text"]}) for row in corpus(0, 10)]
    (tmp_path / "corpus.jsonl").write_text("\n".join(rows), encoding="utf-8")
    main = runpy.run_path(str(ROOT / "data_recipes" / "sentence_pairs.py"))["main"]
    flags = [
        "--split",
        "train[:80%]",
        "--validation-split",
        "train[8:]",
        "--column",
        "body",
        "--unit",
        "sentence",
    ]
    main(
        [
            str(tmp_path / "corpus.jsonl"),
            "--out",
            str(tmp_path / "out"),
            "--tokenizer",
            str(tmp_path / "tokenizer"),
            *flags,
        ]
    )
    assert pretraining.Units(tmp_path / "out" / "train").doc_lens.tolist() == [
        1,
        2,
        3,
        4,
        5,
        6,
        1,
        2,
    ]
    assert pretraining.Units(tmp_path / "out" / "validation").ids == ["d8", "d9"]


@pytest.mark.integration
def test_a_script_with_no_main_guard_is_told_so(tmp_path):
    lines = [
        "import kit",
        f"rows = kit.pretraining.pairs({str(FIXTURE)!r}, workers=1)",
    ]
    (tmp_path / "script.py").write_text("\n".join([*lines, "list(rows)"]), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=False
    )
    assert "InputError: A loader worker ended early" in done.stderr
