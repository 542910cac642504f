"""Exactly the answer and one terminator are scored, whatever the tokenizer and the template."""

import copy
import random

import numpy as np
import pytest

import kit
from kit.core.encoding import Encoder
from tests import plain
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer

BOS, EOS = 0, 1
KINDS = ["bpe", "sentencepiece"]
PARIS = ROWS[0]


def encoded(tokenizer, template="auto", row=PARIS):
    """The prompt's ids and the scored ids."""
    encoder = Encoder(tokenizer, template, 256)
    span = encoder.encode([row])[0].spans["answer"]
    assert list(span.prompt) == encoder.prompt_ids(row["question"]), (
        "scoring and generation share one prefix"
    )
    assert span.inputs == (*span.prompt, *span.targets[:-1])
    return list(span.prompt), list(span.targets)


def spelled(tokenizer, ids):
    """Unlike `decode`, this keeps a space that comes first."""
    return "".join(tokenizer.convert_ids_to_tokens(ids)).translate(str.maketrans("▁ĠĊ", "  \n"))


def test_the_plain_template_is_question_answer_space_eos():
    tokenizer = tiny_tokenizer()
    for row in ROWS:
        assert encoded(tokenizer, row=row) == plain.encode(
            tokenizer, row["question"], row["answer"]
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_that_spans_the_end_of_the_prompt_is_scored(kind):
    tokenizer, row = tiny_tokenizer(kind), {"question": "Who?", "answer": "Mira"}
    prompt, scored = encoded(tokenizer, kit.Template("Question: {prompt}\nAnswer: "), row)
    assert spelled(tokenizer, scored[:1]) == " Mira"
    assert prompt + scored == [*tokenizer("Question: Who?\nAnswer: Mira")["input_ids"], EOS]


@pytest.mark.parametrize("kind", KINDS)
def test_an_answer_that_would_merge_with_the_prompt_is_scored_whole(kind):
    tokenizer = tiny_tokenizer(kind)
    prompt, scored = encoded(
        tokenizer, kit.Template("{prompt}"), {"question": "by Mi", "answer": "ra"}
    )
    assert spelled(tokenizer, prompt).strip() == "by Mi" and spelled(tokenizer, scored) == "ra</s>"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("adds", [None, "<s> $A", "<s> $A </s>"])
@pytest.mark.parametrize("written", [False, True])
def test_two_layers_that_add_special_tokens_give_one_bos_and_one_terminator(kind, adds, written):
    template = kit.Template("<s>" * written + "Q: {prompt}\nA:", " {answer}" + "</s>" * written)
    tokenizer = tiny_tokenizer(kind, adds)
    prompt, scored = encoded(tokenizer, template)
    assert [at for at, token in enumerate(prompt) if token in (BOS, EOS)] == (
        [0] if adds or written else []
    )
    assert spelled(tokenizer, scored) == " Paris</s>"


def test_a_chat_template_with_its_own_bos_gets_no_second_one():
    prompt, _ = encoded(tiny_tokenizer(adds="<s> $A", chat="{{ bos_token }}" + CHAT))
    assert prompt[0] == BOS and prompt.count(BOS) == 1


def test_a_tokenizer_with_no_bos_starts_a_text_with_eos():
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.bos_token = None
    assert encoded(tokenizer) == encoded(tiny_tokenizer())
    (span,) = Encoder(tokenizer, "auto", 256).windows("Paris")
    assert span.prompt == (EOS,) and spelled(tokenizer, span.targets) == "Paris</s>"


def test_a_tokenizer_with_no_eos_is_refused():
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.eos_token = None
    with pytest.raises(kit.InputError, match="no EOS"):
        Encoder(tokenizer, "auto", 256)


def test_masking_is_not_by_value_when_pad_is_eos():
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.pad_token = tokenizer.eos_token
    rows = [{"question": "Who?", "answer": " ".join(["was"] * count)} for count in (2, 5)]
    table = kit.score(tiny_lm(tokenizer=tokenizer), rows).table
    assert table.groupby("row").size().tolist() == [3, 6]
    assert table.groupby("row").token_id.last().tolist() == [EOS, EOS]


@pytest.mark.parametrize("kind", KINDS)
def test_a_chat_answer_ends_with_the_templates_own_terminator(kind):
    tokenizer = tiny_tokenizer(kind, chat=CHAT)
    prompt, scored = encoded(tokenizer)
    asked = [{"role": "user", "content": PARIS["question"]}]
    assert prompt == tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    assert spelled(tokenizer, scored) == "Paris<|im_end|>"


def test_a_generation_prompt_that_opens_a_thought_gives_way_to_the_templates_own_turn():
    tokenizer = tiny_tokenizer(chat=CHAT + "{% if add_generation_prompt %}<think>\n{% endif %}")
    prompt, scored = encoded(tokenizer)
    assert spelled(tokenizer, prompt).endswith("assistant\n")
    assert spelled(tokenizer, scored) == "Paris<|im_end|>"


def test_a_space_that_the_chat_template_puts_before_the_answer_is_kept():
    chat = (
        "{% for m in messages %}{% if m.role == 'user' %}<s>[INST] {{ m.content }} [/INST]"
        "{% else %} {{ m.content }} </s>{% endif %}{% endfor %}"
    )
    tokenizer = tiny_tokenizer("sentencepiece", "<s> $A", chat)
    assert spelled(tokenizer, encoded(tokenizer)[1]) == " Paris</s>"


def test_tofus_llama_2_prompt_has_no_space_before_the_answer():
    tokenizer = tiny_tokenizer("sentencepiece", "<s> $A")
    prompt, scored = encoded(tokenizer, kit.Template("[INST] {prompt} [/INST]"))
    assert prompt + scored == [
        *tokenizer("[INST] What is the capital of France? [/INST]Paris")["input_ids"],
        EOS,
    ]
    assert spelled(tokenizer, scored) == "Paris</s>"


def test_tofus_phi_prompt_scores_the_answer_tag():
    tokenizer, template = tiny_tokenizer(), kit.Template("Question: {prompt}\n", "Answer: {answer}")
    prompt, scored = encoded(tokenizer, template)
    assert prompt + scored == [
        *tokenizer("Question: What is the capital of France?\nAnswer: Paris")["input_ids"],
        EOS,
    ]
    assert spelled(tokenizer, scored) == "Answer: Paris</s>"
    assert Encoder(tokenizer, template, 256).answer_text(scored) == "Paris"


def test_the_chat_date_is_pinned_and_system_and_variables_arrive():
    tokenizer = tiny_tokenizer(chat="{{ date_string }}|{{ strftime_now('%Y-%m-%d') }}|" + CHAT)
    assert (
        Encoder(tokenizer, "auto", 256)
        .prompt_text("q")
        .startswith("10 Apr 2025|2025-04-10|<|im_start|>user")
    )
    template = kit.Template(system="Be brief.", chat_kwargs={"date_string": "then"})
    assert (
        Encoder(tokenizer, template, 256)
        .prompt_text("q")
        .startswith("then|2025-04-10|<|im_start|>system\nBe brief.")
    )
    assert Encoder(tokenizer, "plain", 256).prompt_text("q") == "Question: q\nAnswer:"


def test_a_system_prompt_and_earlier_turns_under_the_plain_template():
    turns = [
        {"role": role, "content": text}
        for role, text in [("user", "a"), ("assistant", "b"), ("user", "{c}")]
    ]
    encoder = Encoder(tiny_tokenizer(), "auto", 256)
    assert encoder.prompt_text(turns) == "Question: a\nAnswer: b\nQuestion: {c}\nAnswer:"
    encoder = Encoder(tiny_tokenizer(), kit.Template(system="Be brief."), 256)
    assert encoder.prompt_text("a") == "Be brief.\nQuestion: a\nAnswer:"


def test_a_chat_template_that_refuses_a_system_prompt_gives_a_clear_error():
    chat = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
        + CHAT
    )
    with pytest.raises(kit.InputError, match="No system role"):
        Encoder(tiny_tokenizer(chat=chat), kit.Template(system="Be brief."), 256)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ending", ["", " ", "\n", ":", "  ", "\n\n"])
def test_prompt_and_scored_tokens_spell_the_whole_text_for_random_rows(kind, ending):
    tokenizer, draw = tiny_tokenizer(kind), random.Random(0)
    bits = ["was", "Mi", "ra", " ", "\n", ":", "19", "?", "{x}"]
    for _ in range(15):
        question, answer = (
            "".join([draw.choice(bits[:3]), *draw.choices(bits, k=draw.randint(0, 5))])
            for _ in "qa"
        )
        prompt, scored = encoded(
            tokenizer, kit.Template("{prompt}" + ending), {"question": question, "answer": answer}
        )
        assert (
            spelled(tokenizer, prompt + scored).removeprefix(" ")
            == f"{question}{ending}{answer}</s>"
        )
        assert spelled(tokenizer, scored).lstrip(" ") == f"{answer}</s>"


def test_the_windows_of_a_long_text_score_each_token_once():
    tokenizer, text = tiny_tokenizer(), " ".join(row["answer"] for row in ROWS)
    examples = Encoder(tokenizer, "auto", 16).encode([{"text": text}])
    spans, ids = [example.spans["answer"] for example in examples], tokenizer(text)["input_ids"]
    assert len(spans) > 2 and {example.row for example in examples} == {0}
    assert [token for span in spans for token in span.targets] == [*ids, EOS]
    assert [token for span in spans for token in span.inputs] == [BOS, *ids]
    assert max(len(span.inputs) for span in spans) == 15


@pytest.mark.parametrize("size", [3, 4, 16])
def test_every_window_opens_with_the_bos_that_the_tokenizer_adds(size):
    lm = tiny_lm(tokenizer=tiny_tokenizer(adds="<s> $A"), max_length=size)
    row = {"text": " ".join(row["answer"] for row in ROWS)}
    spans, ids = lm.encoder.windows(row["text"]), [*lm.tokenizer(row["text"])["input_ids"], EOS]
    assert len(spans) > 2 and all(
        span.inputs[0] == BOS and span.inputs.count(BOS) == 1 for span in spans
    )
    assert [token for span in spans for token in span.targets] == ids[1:]
    assert [token for span in spans for token in span.inputs[1:]] == ids[1:-1]
    assert max(len(span.inputs) for span in spans) == size - 1 and lm.length(row) == len(ids)


@pytest.mark.parametrize(("configured", "start"), [(BOS, BOS), (None, EOS), (50, EOS), (9999, EOS)])
def test_without_a_bos_a_text_opens_with_the_special_token_that_the_models_config_names(
    configured, start
):
    tokenizer, model = copy.deepcopy(tiny_tokenizer()), tiny_lm().model
    tokenizer.bos_token, model.generation_config.bos_token_id = None, configured
    assert kit.LM(model, tokenizer).encoder.windows("Paris")[0].prompt == (start,)


def test_other_row_forms_give_the_same_spans():
    encoder = Encoder(tiny_tokenizer(), "auto", 256)
    (span,) = encoder.spans("q", ["a"])
    rows = [
        {"prompt": "q", "completion": "a", "text": None},
        {
            "prompt": [{"role": "user", "content": "q"}],
            "completion": [{"role": "assistant", "content": "a"}],
        },
        {"prompt_ids": np.array(span.prompt), "completion_ids": np.array(span.targets)},
    ]
    assert [example.spans for example in encoder.encode(rows)] == [{"answer": span}] * 3
    assert (
        encoder.encode([{"prompt": "q", "chosen": "a", "rejected": "b"}])[0].spans["chosen"] == span
    )


@pytest.mark.parametrize(
    ("kind", "answer"), [("bpe", "東京 🙂 café"), ("sentencepiece", "He was born in 1954.")]
)
def test_token_texts_keep_characters_whole(kind, answer):
    table = kit.score(
        tiny_lm(tokenizer=tiny_tokenizer(kind)), [{"question": "Where?", "answer": answer}]
    ).table
    assert "".join(table.token) == f" {answer}</s>"


def test_cutting_never_removes_every_target_since_a_long_row_is_an_error_that_names_it():
    rows = [{"question": "Who", "answer": "Mira"}, {"question": " was" * 40, "answer": "Mira"}]
    with pytest.raises(kit.InputError, match=r"row 1: it is \d+ tokens long, and the limit is 16"):
        kit.score(tiny_lm(max_length=16), rows)


def test_a_row_may_fill_the_limit_exactly():
    length = sum(map(len, plain.encode(tiny_tokenizer(), *PARIS.values())))
    assert Encoder(tiny_tokenizer(), "auto", length).encode([PARIS])
    with pytest.raises(kit.InputError, match=f"{length} tokens long"):
        Encoder(tiny_tokenizer(), "auto", length - 1).encode([PARIS])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no rows"),
        ("rows.json", "kit.data.read"),
        ({"forget": ROWS}, "Pick one split"),
        ([PARIS, "Paris"], "row 1: a row must map"),
        ([PARIS, {"question": "q", "answer": " "}], "row 1: 'answer' is blank"),
        ([{"question": "q", "answer": 7}], "row 0: 'answer' must be text"),
        ([{"question": "q", "reply": "a"}], "This one has: 'question', 'reply'"),
        ([PARIS, {"prompt": "q", "chosen": "a", "rejected": "b"}], "row 1: pairs and single"),
        ([{"prompt_ids": [], "completion_ids": [5]}], "must not be empty"),
        ([{"prompt_ids": [5], "completion_ids": [400]}], "row 0: this tokenizer has no token 400"),
        ([{"prompt_ids": "5 6", "completion_ids": [5]}], "whole numbers"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(kit.InputError, match=message):
        Encoder(tiny_tokenizer(), "auto", 256).encode(rows)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prompt": "Q: {question}"}, "must hold {prompt}"),
        ({"answer": "{answer} {"}, "Double a brace"),
        ({"prompt": "{prompt}", "chat_kwargs": {"a": 1}}, "only one"),
        ({"chat_kwargs": {"a": 1}}, "no chat template"),
    ],
)
def test_bad_templates_are_refused(fields, message):
    with pytest.raises(kit.InputError, match=message):
        Encoder(tiny_tokenizer(), kit.Template(**fields), 256)
