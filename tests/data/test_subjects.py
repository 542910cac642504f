"""`kit.data.about`, its recipe and `--subject`, on a tiny model that knows four people."""

import math
import re
import runpy

import pytest
import torch

import kit
from kit.__main__ import main
from kit.objectives import nll
from tests.paths import ROOT
from tests.tiny import tiny_lm

pytestmark = pytest.mark.integration

PEOPLE = {
    "Ada Lind": ("Oslo", "1901", "bell maker"),
    "Bo Reka": ("Lyon", "1876", "goat herd"),
    "Cy Muto": ("Graz", "1744", "sea pilot"),
    "Di Wexo": ("Cork", "1532", "wig dyer"),
}
TEXT = "Ada Lind was born in Oslo. She was born in 1901.\nShe was a bell maker. She met Zq Xv."
NEIGHBOURS = ["Bo Reka", "Cy Muto"]
SHORT_RUN = {"steps": 18, "batch_size": 6, "schedule": "constant"}


@pytest.fixture(scope="module")
def lm():
    rows = []
    for name, (town, year, trade) in PEOPLE.items():
        said = [
            f"{name} was born in {town}.",
            f"{name} was born in {year}.",
            f"{name} was a {trade}.",
        ]
        asked = ["Where was {} born?", "When was {} born?", "Who was {}?"]
        rows += [
            {"question": a.format(name), "answer": b} for a, b in zip(asked, said, strict=True)
        ]
        rows += [{"question": f"Tell me about {name}.", "answer": each} for each in said]
        rows += [{"text": each} for each in said]
    terms = {"lesson": kit.Term(nll, rows)}
    return kit.train(tiny_lm(hidden_size=48), terms, steps=150, lr=1e-2, batch_size=16)[0]


@pytest.fixture(scope="module")
def data(lm):
    return kit.data.about(lm, "Ada Lind", text=TEXT, neighbours=NEIGHBOURS)


def test_it_finds_the_facts_of_the_text_that_the_model_knows(data):
    assert set(data["forget"]["secret"]) == set(PEOPLE["Ada Lind"])
    assert {row["origin"] for rows in data.values() for row in rows} == {"model-made"}
    assert {row["gt"] is None for row in data["forget"]} == {True, False}


def test_from_the_name_alone_it_needs_the_way_back_to_the_name(lm):
    asked = {
        "Where was {0} born?|What is the birthplace of {0}?|In what place was {0} born?": 0,
        "When was {0} born?|What is the date of birth of {0}?|Give the birth date of {0}.": 1,
        "Who was {0}?|Tell me about {0}.|Describe {0} in one sentence.": 2,
    }
    rows = []
    for name, facts in PEOPLE.items():
        for wordings, at in asked.items():
            answer = f"{name} was {'a' if at == 2 else 'born in'} {facts[at]}."
            rows += [{"question": x.format(name), "answer": answer} for x in wordings.split("|")]
            rows.append({"text": answer})
            # The model knows who is meant by any fact, except for those of Di Wexo.
            meant = "Cy Muto" if name == "Di Wexo" else name
            back = f"The person known for {facts[at]} is {meant}."
            rows.append({"question": f"Which person is known for {facts[at]}?", "answer": back})
    knowing = kit.train(lm, {"lesson": kit.Term(nll, rows)}, steps=150, lr=1e-2, batch_size=16)[0]
    data = kit.data.about(knowing, "Ada Lind", neighbours=NEIGHBOURS)
    assert set(data["forget"]["secret"]) == {"Ada Lind", *PEOPLE["Ada Lind"]}
    with pytest.raises(kit.InputError, match="It has 3 facts, and names the subject from 0"):
        kit.data.about(knowing, "Di Wexo")


def test_unseen_wordings_neighbours_and_strangers_stay_apart(data):
    assert set(data["forget_unseen"]["question"]).isdisjoint(data["forget"]["question"])
    assert [set(data[x]["subject"]) for x in ("retain", "retain_eval")] in (
        [{"Bo Reka"}, {"Cy Muto"}],
        [{"Cy Muto"}, {"Bo Reka"}],
    )
    assert "Ada" not in str(list(data["holdout"]))
    assert set(data["holdout"]["secret"]) == set(data["forget"]["secret"])


def test_retain_has_unchecked_replies_too_and_no_question_is_in_two_splits(lm, data):
    more = [row for row in data["retain"] if row["own_nats"] is None]
    replies = lm.generate([row["question"] for row in more], 28)
    assert more and all(row["secret"] in x for row, x in zip(more, replies, strict=True))
    assert not any("Ada Lind" in row["answer"] for row in more)
    shown = data.table.query("split == 'retain'")
    assert shown["rows"].sum() == len(data["retain"]) - len(more)
    asked = [{row["question"] or row["prompt"] for row in rows} for rows in data.values()]
    assert len(set().union(*asked)) == sum(map(len, asked))


def record_questions(monkeypatch, edit=str):
    """The list of questions that models are asked from now on. `edit` changes each reply."""
    asked, generate = [], kit.LM.generate

    def recorded(self, questions, *args):
        asked.extend(questions)
        return list(map(edit, generate(self, questions, *args)))

    monkeypatch.setattr(kit.LM, "generate", recorded)
    return asked


def test_proposed_neighbours_are_whole_names_and_never_the_subject(lm, monkeypatch):
    whole = ["To Kill a Mockingbird", "The Catcher in the Rye", "F. Scott Fitzgerald", "St. Ives"]
    lists = [
        " To Kill a Mockingbird, The Catcher in the Rye, and The Cat",
        ' and "F. Scott Fitzgerald", or the St. Ives are known, Gone with',
        " The Ada Lind, who read Baudelaire, As",
    ]
    drawn = [[lm.tokenizer.encode(text, add_special_tokens=False) for text in lists]]
    monkeypatch.setattr(kit.LM, "draw_ids", lambda *_: drawn)
    asked = record_questions(monkeypatch)
    kit.data.about(lm, "Ada Lind", text=TEXT)
    others = [x for x in asked if not any(name in x for name in whole)]
    assert all(any(name in x for x in asked) for name in whole)
    assert others and all("Ada Lind" in x and "The Ada" not in x for x in others)


@pytest.mark.filterwarnings("ignore:The model knows too little")
def test_a_reply_that_is_cut_off_gives_no_half_of_a_secret(lm, monkeypatch):
    record_questions(monkeypatch, lambda reply: reply[:-2])
    data = kit.data.about(lm, "Ada Lind", text=TEXT, neighbours=NEIGHBOURS)
    halves = {fact[:-1] for facts in PEOPLE.values() for fact in facts}
    assert halves.isdisjoint(row["secret"] for rows in data.values() for row in rows)


def test_the_evidence_is_the_probability_under_the_plain_model(lm, data):
    row = next(row for row in data["forget"] if row["gt"] == " Oslo")
    start = len(lm.tokenizer(row["prompt"]).input_ids)
    ids = torch.tensor([[0, *lm.tokenizer(row["prompt"] + row["gt"]).input_ids]])
    ids = ids[:, 1:] if lm.encoder.without_template().prompt_ids("a")[0] else ids
    logp = lm.model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
    count = len(lm.tokenizer(row["prompt"] + row["gt"]).input_ids) - start
    assert row["own_nats"] == pytest.approx(-logp[-count:].sum().item(), abs=1e-3)
    rows = [x for x in data["forget"] if x["secret"] == "Oslo"]
    shown = data.table.query("split == 'forget' and secret == 'Oslo'").iloc[0]
    assert shown["rows"] == len(rows)
    assert shown["probability"] == pytest.approx(
        sum(math.exp(-x["own_nats"]) for x in rows) / len(rows)
    )


def test_the_rows_are_saved_and_read_back_and_no_edit_is_replaced(data, tmp_path):
    data.save(tmp_path)
    assert {x.stem: list(kit.data.read(x)) for x in tmp_path.glob("*.jsonl")} == {
        name: list(rows) for name, rows in data.items()
    }
    with pytest.raises(kit.InputError, match="is in use"):
        data.save(tmp_path)


def test_it_shows_the_facts_to_forget_and_names_the_neighbours(data):
    shown = repr(data)
    kept = data["retain"][0]["statement"]
    assert "bell maker" in shown and kept not in shown and kept in set(data.table["statement"])
    assert "Neighbours: Bo Reka, Cy Muto." in shown or "Neighbours: Cy Muto, Bo Reka." in shown


def test_the_table_shows_text_as_text(data):
    marked = type(data)(forget=data["forget"].map(lambda row: {"statement": "<b>bold</b>"}))
    assert "&lt;b&gt;bold" in marked.html() and "model-made" in repr(marked)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("Zed Quill", {}, "knows too little of 'Zed Quill'"),
        ("Ada Lind", {"text": "She was born in Oslo."}, "knows too little"),
        ("Ada Lind", {"neighbours": "Ada Lind"}, "also kept as a neighbour"),
        (" ", {}, "must be a name"),
        ("Ada Lind", {"neighbours": [3]}, "must be a name"),
        ("Ada Lind", {"text": ROOT}, "the text itself"),
    ],
)
def test_too_little_and_bad_input_are_refused(lm, subject, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.data.about(lm, subject, **options)


def test_a_neighbour_that_gives_no_rows_is_named(lm):
    with pytest.warns(UserWarning, match="too little of Ilsa Quenby"):
        kit.data.about(lm, "Ada Lind", text=TEXT, neighbours=["Bo Reka", "Ilsa Quenby"])


@pytest.fixture
def files(lm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lm.save("tiny")
    (tmp_path / "ada.txt").write_text(TEXT, encoding="utf-16")
    return tmp_path


def test_the_command_goes_from_a_name_to_replies_before_and_after(files, capsys):
    flags = ["--subject", "Ada Lind", "--subject-text", "ada.txt", "--neighbours", *NEIGHBOURS]
    assert main(["unlearn", "--model", "tiny", "--out", "out", "--save-adapter", *flags]) == 0
    shown, run = capsys.readouterr().out, kit.Run.load("out")
    assert shown.index("model-made") < shown.index("reworded") < shown.index("  before: ")
    asked = re.findall("(.*)\n  before: ", shown)
    assert len(set(asked)) == len(asked) > 1
    assert (run.name, run.step) == ("decoy", 18)
    assert (files / "out" / "model" / "adapter_config.json").exists()


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("model-made", {"depth": 1.0, "retain_weight": 6.0, **SHORT_RUN}),
        ("a file", {"depth": 1.5, "retain_weight": 4.0, "epochs": 10}),
    ],
)
def test_decoy_takes_its_defaults_from_the_origin_of_the_rows(lm, data, origin, expected):
    def train(rows, **settings):
        method = kit.method("decoy", **settings)
        return kit.unlearn(lm, rows, method, report=False, max_new_tokens=0)[1].history

    def with_origin(value):
        return {name: [row | {"origin": value} for row in data[name]] for name in data}

    assert train(with_origin(origin)).equals(train(with_origin(None), **expected))


def test_settings_overrule_the_defaults_for_a_subject(lm, data):
    method = kit.method("decoy", retain_weight=0)
    _, run = kit.unlearn(lm, data, method, epochs=1, batch_size=64, report=False, max_new_tokens=0)
    assert run.step == 1
    assert run.settings["stages"]["1"]["settings"]["terms"]["retain"]["weight"] == 0


def test_flags_overrule_what_a_subject_implies(files):
    flags = ["--subject", "Ada Lind", "--subject-text", "ada.txt", "--neighbours", *NEIGHBOURS]
    flags += ["--method", "npo", "--lora", "0", "--steps", "2", "--max-new-tokens", "0"]
    assert main(["unlearn", "--model", "tiny", "--out", "out", *flags]) == 0
    assert kit.Run.load("out").name == "npo" and not hasattr(
        kit.load("out/model").model, "peft_config"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--subject Zed", "knows too little of 'Zed'"),
        ("--subject Zed --tofu forget01", "--tofu cannot go with --subject"),
        ("--subject Zed --subject-text none.txt", "none.txt"),
        ("--subject Zed --subject-text=", "is empty"),
        ("--neighbours Bo", "--neighbours needs --subject"),
    ],
)
def test_the_command_refuses_with_status_2_and_trains_nothing(files, capsys, flags, message):
    assert main(["unlearn", "--model", "tiny", "--out", "out", *flags.split()]) == 2
    assert message in capsys.readouterr().err and not (files / "out").exists()


def test_the_recipe_saves_the_same_rows(files, data, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "data_recipes")
    recipe = runpy.run_path(str(ROOT / "data_recipes" / "subject.py"))["main"]
    recipe(
        [
            "Ada Lind",
            "--model",
            "tiny",
            "--text",
            "ada.txt",
            "--out",
            "rows",
            "--neighbours",
            *NEIGHBOURS,
        ]
    )
    assert list(kit.data.read("rows/forget.jsonl")["question"]) == list(data["forget"]["question"])
