"""No column that changes a row's meaning is ignored or guessed in silence."""

import json
import re

import datasets
import pytest

import kit
from kit.core.forms import standardize_row
from kit.core.rows import as_row, as_row_list
from kit.io import records, to_dataset
from tests.tiny import tiny_lm


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def parts(*texts, key="text"):
    return [{"type": "text", key: text} for text in texts]


def write(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


SYSTEM, ASK, REPLY = turn("system", "Be brief."), turn("user", "Who?"), turn("assistant", "Odo")
EARLIER = [turn("user", "Hi"), turn("assistant", "Hello")]
SHARED = [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Odo"}]
ALPACA = {"instruction": "Name him.", "input": "Odo fed the goats.", "output": "Odo"}
JOINED = "Name him.\n\nOdo fed the goats."
QA = {"question": "Who?", "answer": "Odo"}


def completing(prompt):
    return {"prompt": prompt, "completion": "Odo"}


FORMS = [
    (ALPACA, completing(JOINED)),
    (ALPACA | {"input": ""}, completing("Name him.")),
    (QA | {"question": "Name him.", "input": ALPACA["input"]}, QA | {"question": JOINED}),
    (QA | {"question": "Is it a vowel?", "input": "a"}, QA | {"question": "Is it a vowel?\n\na"}),
    (
        {"instruction": "Name him.", "context": ALPACA["input"], "response": "Odo"},
        completing(JOINED),
    ),
    ({"input": "Who?", "output": "Odo"}, completing("Who?")),
    (
        {
            "instruction": "Who?",
            "output": "Odo",
            "system": "Be brief.",
            "history": [["Hi", "Hello"]],
        },
        completing([SYSTEM, *EARLIER, ASK]),
    ),
    (QA | {"system": "Be brief."}, QA | {"question": [SYSTEM, ASK]}),
    ({"messages": [SYSTEM, *EARLIER, ASK, REPLY]}, completing([SYSTEM, *EARLIER, ASK])),
    ({"messages": json.dumps([ASK, REPLY]), "prompt": "Who?"}, completing([ASK])),
    ({"conversations": SHARED, "system": "Be brief."}, completing([SYSTEM, ASK])),
    ({"messages": [ASK], "answer": "Odo"}, completing([ASK])),
    (
        {
            "messages": [
                turn("user", parts("Wh", "o?")),
                turn("assistant", parts("Odo", key="value")),
            ]
        },
        completing([ASK]),
    ),
    (completing([turn("user", parts("Who?"))]), completing([ASK])),
]


@pytest.mark.parametrize(("row", "expected"), FORMS)
def test_a_form_becomes_the_kits_once_and_every_builder_reads_it(row, expected):
    before = json.dumps(row)
    found = as_row(row, 0, "rows")
    assert found == expected and standardize_row(found) is found and json.dumps(row) == before
    prompt = expected.get("prompt") or expected["question"]
    is_chat = isinstance(prompt, list)
    answer = [REPLY] if is_chat else "Odo"
    labelled = kit.data.pairs([row | {"label": True}])
    assert labelled.to_list() == [{"prompt": prompt, "completion": answer, "label": True}]
    (pair,) = kit.data.forget_pairs([row])
    assert (pair["prompt"], pair["rejected"]) == (prompt, answer)
    text = "\n".join([*(m["content"] for m in prompt), "Odo"] if is_chat else [prompt, "Odo"])
    assert kit.data.text([row], validation=0)["train"][0]["text"] == text
    assert kit.data.mia([row], ["a b"], lengths=(1, 99), sample_size=1)["member"][0]["data"] == text
    found = kit.data.check({"forget": [row], "retain": [expected]})
    assert list(found.table["kind"]) == ["overlap"]


@pytest.mark.parametrize(
    "row",
    [
        QA | {"input": "", "system": None, "messages": [ASK, REPLY], "output": "x"},
        QA | {"input": "Who?"},
        QA | {"choices": ["a", "b"], "answer": 1, "system": "Be brief."},
        ALPACA | {"prompt": f"### {JOINED} ###", "completion": "Odo"},
        {"text": "All of it.", "input": "Who?", "output": "Odo"},
        completing([ASK, turn("assistant", None, tool_calls=[{}]), turn("tool", "7", name="f")]),
        {"prompt": [ASK], "chosen": [REPLY], "rejected": [turn("assistant", "Wim")]},
        {"prompt": "Once", "gt": "more"},
        {"prompt_ids": [1], "completion_ids": [2], "input": "x"},
    ],
)
def test_a_row_in_the_kits_form_is_returned_itself(row):
    assert as_row(row, 0, "rows") is row


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [ASK]}, "does not end with the assistant's turn"),
        ({"messages": [ASK, REPLY, REPLY]}, "does not end with the user's turn"),
        ({"messages": [ASK, REPLY | {"weight": 0}]}, "has weight 0"),
        ({"messages": [ASK, turn("tool", "7"), REPLY]}, "tool call"),
        ({"messages": [ASK, turn("assistant", [{"type": "image", "value": "a.png"}])]}, "not text"),
        ({"prompt": "Who?", "response": ["a", "b", "c"]}, "this has more"),
        ({"prompt": "Who?", "response": ["a", "b"], "scores": [1, 9]}, "a score may rank"),
        ({"query": "Who?", "input": "x", "output": "Odo"}, "'query' is not read"),
        ({"instruction": "Who?", "output": "Odo", "history": "Hi"}, "'history' is not a list"),
    ],
)
def test_a_doubtful_row_is_refused_dropped_or_reported_with_its_words(row, message):
    with pytest.raises(kit.InputError, match=rf"rows, row 1: .*{message}.* begins 'Who\?"):
        as_row_list([QA, row], "rows")
    good = completing("Why?") | {"label": True}
    assert re.search(rf"{message}.*row 1 \('Who\?", repr(kit.data.pairs([good, row]).report))
    assert list(kit.data.check({"forget": [row]}).table["kind"]) == ["unusable"]


def test_the_last_reply_is_scored_and_trained_on_in_lists_and_streams():
    lm = tiny_lm()
    rows = [{"messages": [*EARLIER, ASK, REPLY]}, {"conversations": SHARED}, ALPACA]
    plain = [completing([*EARLIER, ASK]), completing("Who?"), completing(JOINED)]
    table = kit.score(lm, rows).table
    assert "".join(table.token) == " Odo</s>" * 3
    assert list(table.logp) == list(kit.score(lm, plain).table.logp)
    assert lm.length(ALPACA) == lm.length(plain[2])
    runs = [
        kit.train(lm, {"a": kit.Term(kit.objectives.nll, iter(each))}, steps=1, batch_size=3)[1]
        for each in (rows, plain)
    ]
    assert list(runs[0].history["a"]) == list(runs[1].history["a"])


def test_pairs_of_two_responses_and_of_typed_parts():
    pair = {"prompt": "Who?", "chosen": "Odo", "rejected": "Wim"}
    two = {"prompt": "Who?", "response": ["Odo", "Wim"]}
    assert kit.data.pairs([two]).to_list() == as_row_list([two], "rows") == [pair]
    sides = {
        side: [turn("user", parts("Who?", key="value")), turn("assistant", parts(pair[side]))]
        for side in ("chosen", "rejected")
    }
    expected = kit.data.pairs([pair], messages=True).to_list()
    assert kit.data.pairs([sides]).to_list() == expected
    assert kit.data.pairs([sides | {"messages": sides["chosen"]}]).to_list() == expected
    assert kit.data.pairs([pair | {"input": "Say."}])[0]["prompt"] == "Who?\n\nSay."


def test_the_first_accepted_answer_is_scored_and_any_counts_as_given(monkeypatch):
    lm = tiny_lm()
    said = lm.encoder.ids(" The keeper")
    monkeypatch.setattr("kit.evaluation.splits.decode_greedily", lambda *_: [said] * 2)
    rows = [QA | {"answer": ["Odo", "The keeper"]}, QA]
    several, one = kit.evaluate(lm, {"forget": rows}, max_new_tokens=8).records["forget"]
    assert (several["tokens"], several["loss"]) == (one["tokens"], one["loss"])
    assert (several["rouge"], several["rouge1"], one["rouge"]) == (1, 1, 0)
    assert (several["secret"], one["secret"]) == (["Odo", "keeper"], ["Odo"])
    assert several["secret_loss"] == pytest.approx(one["secret_loss"])
    wrong = rows[0] | {"perturbed_answer": ["the keeper", "Wim"]}
    assert set(kit.data.forget_pairs([wrong] * 9, prefer="wrong")["chosen"]) == {"Wim"}


SIDES = [{"chosen": f"It is {n}.", "rejected": "It is not."} for n in range(3)]


@pytest.mark.parametrize(("column", "text"), [("query", "Q{}"), ("frage", "Was ist {}?")])
def test_a_column_that_may_be_the_prompt_is_named(column, text):
    rows = [row | {column: text.format(n)} for n, row in enumerate(SIDES)]
    with pytest.raises(kit.InputError, match=f"column '{column}' is not read .row 0"):
        kit.data.pairs(rows)
    prompts = kit.data.pairs(rows, columns={column: "prompt"})["prompt"]
    assert sorted(prompts) == [text.format(n) for n in range(3)]


def test_labels_and_ids_are_not_taken_for_a_prompt():
    rows = [
        row | {"source": "my own set", "prompt_id": f"a-{n}", "date": f"2025-01-0{n} 10:00"}
        for n, row in enumerate(SIDES)
    ]
    assert list(kit.data.pairs(rows)["prompt"]) == ["It is"] * 3


@pytest.mark.parametrize(
    "wrap", [iter, lambda rows: datasets.Dataset.from_list(rows).with_format("numpy")]
)
def test_generators_and_numpy_datasets_give_what_lists_do(wrap):
    rows = [
        {
            "subject": n,
            "question": [turn("user", f"Q{n % 5}?")],
            "answer": "Odo",
            "perturbed_answer": ["A", "B"],
        }
        for n in range(6)
    ]
    ids = [{"prompt_ids": [1, 2], "chosen_ids": [7, 8], "rejected_token_id": 0}]
    texts = [{"text": f"Text number {n}"} for n in range(4)]
    for call, source in [
        (lambda r: json.dumps(as_row_list(r, "rows")), rows),
        (lambda r: kit.data.check({"forget": r}).problems, rows),
        (lambda r: kit.data.split(r)["retain"].to_list(), rows),
        (lambda r: kit.data.forget_pairs(r, prefer="wrong").to_list(), rows),
        (lambda r: kit.data.pairs(r).to_list(), SIDES),
        (lambda r: kit.data.final_token(r).to_list(), ids),
        (lambda r: kit.data.text(r)["train"].to_list(), texts),
        (lambda r: kit.data.mia(r, ["a b"], lengths=(1, 9), sample_size=1)["member"][0], texts),
    ]:
        assert call(wrap(source)) == call(source) != []


def test_messages_give_the_files_line_and_the_opening_words(tmp_path):
    rows = [QA | {"subject": "a"}, {"question": "Why\n not?", "answer": " ", "subject": "b"}]
    path = tmp_path / "rows.jsonl"
    path.write_text("\n\n".join(map(json.dumps, rows)), encoding="utf-8")
    dataset = to_dataset(records(path))
    dataset.places = [row.where for row in records(path)]
    hint = f"The row is at {path}, line 3 and begins 'Why not?'."
    with pytest.raises(kit.InputError, match=f"row 1: 'answer' is blank. {re.escape(hint)}"):
        kit.score(tiny_lm(), dataset)
    found = kit.data.check(kit.data.split(dataset, forget="b", retain_eval=0, holdout=0))
    assert hint in repr(found)
    assert found.table.values.tolist() == [["forget", 0, "blank", f"the answer is blank. {hint}"]]
    assert f"{path}, line 3 ('Why not?')" in repr(kit.data.forget_pairs(path).report)
    rest = dataset.filter(lambda row: row["subject"] == "b")
    assert "line" not in repr(kit.data.check({"forget": rest}))


def test_a_saved_membership_dataset_opens_whole(tmp_path):
    texts = [f"Report {n}: the tide rose by {n} cm." for n in range(20)]
    built = kit.data.mia(texts[:10], texts[10:], sample_size=10, out=tmp_path)
    members, nonmembers = kit.data.mia_source(tmp_path)
    assert members.to_list() == built["member"].to_list()
    assert nonmembers.to_list() == built["nonmember"].to_list()
    assert members.manifest == nonmembers.manifest == built.manifest
    table = kit.audit(tiny_lm(), members, nonmembers, scores="loss").table
    assert list(table.loc["loss", ["members", "nonmembers"]]) == [10, 10]
    again = kit.data.mia(members, nonmembers, lengths=(2, 3), sample_size=10)
    assert sorted(again["member"]["data"]) == [f"Report {n}: the" for n in range(10)]
    with pytest.raises(kit.InputError, match=r"several splits.*member, nonmember"):
        kit.data.mia(tmp_path, texts)
    next((tmp_path / "member").glob("*.arrow")).write_bytes(b"cut")
    with pytest.raises(kit.InputError, match=f"{re.escape(tmp_path.name)} is damaged"):
        kit.data.mia_source(tmp_path)


def test_auto_antislops_ban_lists_mean_what_they_mean_there(tmp_path):
    pattern = r"\bnot\s+just\b.+?but"
    lists = {
        "banned_slop_phrases.json": [["testament to", 1]],
        "banned_ngrams.json": ["voice barely whisper", "out of the"],
        "user_defined_regex_blocklist.json": [pattern],
    }
    texts = [
        "Her voice was barely above a whisper, a testament to it.",
        "NOT just\nout of the way, but far. A voice, barely one whisper.",
    ]
    counts = [{"testament to": 1}, {"voice barely whisper": 1, "out of the": 1}, {pattern: 1}]
    for (name, entries), expected in zip(lists.items(), counts, strict=True):
        assert kit.mining.count(texts, write(tmp_path / name, entries)) == expected
    # The pattern's hit covers "out of the".
    assert kit.mining.count(texts, tmp_path) == {
        "testament to": 1,
        "voice barely whisper": 1,
        pattern: 1,
    }


def test_other_ban_lists_are_refused_with_the_cause(tmp_path):
    (tmp_path / "counts.txt").write_text("soft glow\t12\nwhisper\t9\n", encoding="utf-8")
    for banned, message in [
        (
            write(tmp_path / "mine.json", ["glow", r"\bnot\s+just"]),
            "entry 1: .* regular expression",
        ),
        (["it is (?:not|never)"], "re.compile"),
        (write(tmp_path / "regex.json", ["(open"]), "entry 0: .* no valid pattern"),
        (write(tmp_path / "map.json", {"glow": 3}), "expected a list"),
        (tmp_path / "counts.txt", "end in a count"),
        (tmp_path, "none of auto-antislop's lists"),
    ]:
        with pytest.raises(kit.InputError, match=message):
            kit.mining.count(["text"], banned)
    assert (
        kit.mining.count(["Well... *sighs* (really?)"], ["...", "*sighs*", "(really?)"]).total()
        == 3
    )


def test_a_resumed_or_early_auto_antislop_run(tmp_path):
    run = tmp_path / "run_20250601_090000"
    run.mkdir()
    for day, length in ((1, 1), (2, 64)):
        write(run / f"run_config_2025060{day}_090000.yaml", {"finetune_max_seq_length": length})
    row = {"context_with_chat_template": "Gate ", "rejected_decoded": "7", "chosen_decoded": "1"}
    write(run / "iter_1_tdpo_pairs.jsonl", row)
    assert len(kit.data.antislop(run, tokenizer=tiny_lm())) == 1
    with pytest.raises(kit.InputError, match=r"0 config files\. Give the folder of one run"):
        kit.data.antislop(tmp_path)


@pytest.mark.parametrize("given", [ALPACA["input"], ""])
def test_alpaca_rows_with_a_text_column_score_their_outputs(given):
    lm, row = tiny_lm(), ALPACA | {"input": given}
    copy = row | {"text": f"### Instruction: Name him. {given} ### Response: Odo"}
    expected = [completing(JOINED if given else "Name him.")]
    assert list(kit.score(lm, [copy]).table.logp) == list(kit.score(lm, expected).table.logp)
    (record,) = kit.evaluate(lm, {"forget": [copy]}, max_new_tokens=0).records["forget"]
    assert record["answer"] == "Odo" and "text" not in record
    assert kit.data.text([copy], validation=0)["train"][0]["text"] == copy["text"]


def test_an_alpaca_row_never_becomes_a_document_or_loses_its_input():
    with pytest.raises(kit.InputError, match="row 0: a row needs"):
        kit.score(tiny_lm(), [ALPACA | {"output": "", "text": "Name him."}])
    with pytest.raises(kit.InputError, match="'text' may be the instruction's input"):
        kit.score(tiny_lm(), [{"instruction": "Sum up.", "text": "A tale.", "output": "Odo"}])
