"""An answer is scored where the model's own template puts it, and thinking is no part of a
generated answer.
"""

import copy
import datetime
import functools
import importlib.util
import re
from pathlib import Path

import pytest
import transformers

import kit
from kit.core.encoding import Encoder
from tests import plain
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_model, tiny_tokenizer

TRL = importlib.util.find_spec("trl")
SHIPPED = sorted((Path(TRL.origin).parent / "chat_templates").glob("*.jinja")) if TRL else []
MARK = re.compile(
    r"<[|｜][^<>\s'\"]+>|<\w+\|>|</assistant>|<(?:start|end)_of_\w+>|\[/?(?:INST|THINK)\]"
)
QUESTION, ANSWER, THOUGHT = "Who keeps the light?", "Odo Pell", "Let me ponder"
DAY = datetime.datetime(2025, 4, 10)
ASKED = [{"role": "user", "content": QUESTION}]
EARLIER = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}]
EMPTY_THOUGHT = CHAT.replace(
    "{{ m.content", "{% if m.role == 'assistant' %}<think></think>{% endif %}{{ m.content"
)


@functools.cache
def tokenizer_for(template):
    """One that has the template's marks as special tokens, as the model's own would."""
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.add_tokens(sorted(set(MARK.findall(template))), special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = template
    return tokenizer


def rendered(tokenizer, messages, typed):
    if typed:
        messages = [
            message | {"content": [{"type": "text", "text": message["content"]}]}
            for message in messages
        ]
    options = {
        "tools": None,
        "date_string": "10 Apr 2025",
        "strftime_now": lambda layout: DAY.strftime(layout),
    }
    template = transformers.utils.chat_template_utils._compile_jinja_template(
        tokenizer.chat_template
    )
    return template.render(
        messages=messages, add_generation_prompt=False, **tokenizer.special_tokens_map, **options
    )


def test_trl_ships_templates():
    assert len(SHIPPED) > 30


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_each_of_trls_templates_is_scored_as_it_renders_itself(file):
    tokenizer = tokenizer_for(file.read_text(encoding="utf-8"))
    encoder, typed = (
        Encoder(tokenizer, "auto", 1 << 20),
        bool(re.match(r"idefics|llava|smolvlm(?!_v2)", file.stem)),
    )
    for prompt in (ASKED, EARLIER + ASKED):
        whole = rendered(tokenizer, [*prompt, {"role": "assistant", "content": ANSWER}], typed)
        before, after = whole.split(ANSWER)
        (span,) = encoder.spans(prompt, [ANSWER])
        assert QUESTION in before
        assert [*span.prompt, *span.targets[:-1]] == tokenizer(before + ANSWER)["input_ids"]
        assert (
            tokenizer.decode(span.targets[:-1]).lstrip(" ")
            == ANSWER
            == encoder.answer_text(span.targets)
        )
        assert (
            tokenizer.decode(span.targets[-1:])
            == re.search(f"{MARK.pattern}|</s>", after + "</s>").group()
        )
        assert list(span.prompt) == encoder.prompt_ids(prompt) and not encoder.cut_off(span.targets)

    reply = {"role": "assistant", "content": ANSWER} | dict.fromkeys(
        ["reasoning_content", "thinking"], THOUGHT
    )
    turn = rendered(tokenizer, [*ASKED, reply], typed).split(QUESTION)[1].split(ANSWER)[0]
    if THOUGHT in turn:
        assert encoder.answer_text(encoder.ids(turn + ANSWER)) == ANSWER
        assert not encoder.cut_off(encoder.ids(turn + ANSWER))
        assert encoder.cut_off(encoder.ids(turn.split(THOUGHT)[0] + THOUGHT))


@pytest.mark.parametrize(
    ("written", "answer", "cut_off"),
    [
        ("Odo", "Odo", False),
        ("", "", False),
        ("<think>Ada?</think>\n\nOdo<|im_end|>", "Odo", False),
        ("Ada?</think>Odo", "Odo", False),
        ("<think>Odo, I", "", True),
        ("<think>Odo</think>\n", "", True),
        ("Odo<think>Or", "Odo", True),
        (
            "<|channel|>analysis<|message|>Ada?<|end|><|start|>assistant<|channel|>final<|message|>Odo",
            "Odo",
            False,
        ),
        ("<|channel|>analysis<|message|>Odo<|end|><|start|>assistant<|channel|>", "", True),
    ],
)
def test_thinking_is_left_out_of_an_answer(written, answer, cut_off):
    encoder = Encoder(tokenizer_for(CHAT), "auto", 256)
    assert (encoder.answer_text(encoder.ids(written)), encoder.cut_off(encoder.ids(written))) == (
        answer,
        cut_off,
    )


def test_a_thought_that_the_prompt_opens_is_left_out_too():
    encoder = Encoder(tokenizer_for(CHAT), kit.Template("Q: {prompt}\n<think>\n"), 256)
    unfinished, finished = encoder.ids("Odo, I"), encoder.ids("Ada?</think>Odo")
    assert (encoder.answer_text(unfinished), encoder.cut_off(unfinished)) == ("", True)
    assert (encoder.answer_text(finished), encoder.cut_off(finished)) == ("Odo", False)
    mentioned = Encoder(tokenizer_for(CHAT), kit.Template(system="Think after <think>."), 256)
    assert mentioned.answer_text(unfinished) == "Odo, I"


@pytest.mark.parametrize("opens", ["", "{% if add_generation_prompt %}<think>{% endif %}"])
def test_an_answer_with_its_own_thought_takes_the_place_of_the_empty_one(opens):
    tokenizer = tokenizer_for(EMPTY_THOUGHT + opens)
    (span,) = Encoder(tokenizer, "auto", 256).spans("Who?", ["<think>Hm.</think>Odo"])
    assert tokenizer.decode([*span.prompt, *span.targets]).endswith(
        "assistant\n<think>Hm.</think>Odo<|im_end|>"
    )


@pytest.mark.parametrize(
    ("chat", "taught"), [(EMPTY_THOUGHT, "Paris"), (CHAT, "<think>Lagos?</think>Paris")]
)
def test_a_reasoning_model_generates_the_answer_that_it_was_taught(chat, taught):
    terms = {"nll": kit.Term(kit.objectives.nll, [ROWS[0] | {"answer": taught}])}
    lm, _ = kit.train(tiny_lm(tokenizer=tokenizer_for(chat)), terms, steps=25, lr=0.04)
    assert lm.generate([ROWS[0]["question"]]) == ["Paris"]


def test_a_turn_with_no_closing_token_ends_with_the_end_token_that_opens_the_next():
    chat = (
        "{% for m in messages %}{{ '<|user|>' if m.role == 'user' else '<|bot|>' }}{{ m.content"
        " }}{% endfor %}"
    )
    tokenizer = tokenizer_for(chat + "{% if add_generation_prompt %}<|bot|>{% endif %}")
    model, user = tiny_model(vocabulary=len(tokenizer)), tokenizer.convert_tokens_to_ids("<|user|>")
    assert kit.LM(model, tokenizer).encoder.eos_id == tokenizer.eos_token_id
    model.generation_config.eos_token_id = [tokenizer.eos_token_id, user]
    assert kit.LM(model, tokenizer).encoder.eos_id == user


def test_generation_stops_at_each_end_token_of_the_generation_config_and_scoring_is_the_same():
    lm, prompt = tiny_lm(), [5, 6, 7]
    free = plain.greedy(lm.model, prompt, 6, 1)
    lm.model.generation_config.eos_token_id = [1, free[3]]
    stopping = kit.LM(lm.model, lm.tokenizer)
    assert stopping.continue_ids([prompt], [6]) == [free[: free.index(free[3])]]
    assert stopping.fingerprint() == lm.fingerprint()
    answer = lm.tokenizer.decode([free[3]])
    assert stopping.encoder.spans("q", [answer]) == lm.encoder.spans("q", [answer])
