import json
import random
import re

import pytest
import torch

import kit
from kit import mining
from kit.mining.bans import Bans
from kit.model import decoding
from tests import pair_models
from tests.paths import FIXTURES

PROMPTS = [
    "the cat",
    "we sing old songs at sea.",
    "a dog ran",
    "blue rain",
    "an artist saw a red mat",
    "far",
]
BANNED = [
    "cat",
    "dog",
    "red",
    "mat",
    "rain",
    "sea",
    "old",
    "blue",
    "far",
    "sing",
    "art",
    "ran",
    "saw",
]
BARE = kit.Template(prompt="{prompt}")


def tiny(kind="words", template=BARE, **options):
    words = pair_models.tokenizer(kind)
    return kit.LM(pair_models.model(words), words, template=template, **options)


@torch.no_grad()
def plain_miner(lm, prompt, banned, rng, length):
    """One prompt, no cache, the whole text searched after each token: the free text, the
    constrained, the rows.
    """
    ban = re.compile(
        "|".join(getattr(entry, "pattern", None) or rf"\b(?:{entry})\b" for entry in banned)
    )
    decode, start = lm.tokenizer.decode, lm.encoder.prompt_ids(prompt)
    tokens, rows, tried = [], [], {}

    def candidates(prefix, without=()):
        top = (
            lm.model(torch.tensor([start + prefix]), use_cache=False)
            .logits[0, -1]
            .softmax(-1)
            .topk(20)
        )
        left = {
            t: p
            for t, p in zip(top.indices.tolist(), top.values.tolist(), strict=True)
            if t not in without
        }
        return {t: p for t, p in left.items() if p >= 0.01 * max(left.values())}

    def draw(options):
        return rng.choices(list(options), list(options.values()))[0]

    def grow():
        token = draw(candidates(tokens))
        tokens.extend([token] * (token != 1))
        return token == 1 or len(tokens) == length

    def fits(prefix, token):
        word = decode([token]).strip()
        return (
            token > 1
            and len(word) > 1
            and re.search(r"\w", word)
            and not ban.search(decode([*prefix, token]))
        )

    while not grow():
        pass
    free, done = decode(tokens).strip(), True
    while True:
        text = decode(tokens)
        if (hit := ban.search(text)) and (done or hit.end() < len(text)):
            at = next(n for n in range(len(tokens)) if len(decode(tokens[: n + 1])) > hit.start())
            prefix = tokens[:at]
            tried.setdefault(tuple(prefix), set()).add(tokens[at])
            chosen = {
                t: p for t, p in candidates(prefix, tried[tuple(prefix)]).items() if fits(prefix, t)
            }
            rows.append((prefix, tokens[at], list(chosen)))
            tokens[at:] = [draw(chosen)]
            done = len(tokens) == length
        if done:
            break
        done = grow()
    rows = [
        (p, r, [decode([t]) for t in reversed(c) if t not in tried[tuple(p)]]) for p, r, c in rows
    ]
    return free, decode(tokens).strip(), [(decode(p), decode([r]), c) for p, r, c in rows]


@pytest.mark.parametrize("banned", [BANNED, ["cat", "sea", re.compile(r"[sr]\w+ +[bdfm]")]])
def test_the_miner_equals_a_plain_uncached_sampler(banned):
    lm = tiny()
    plain = [
        plain_miner(lm, prompt, banned, random.Random(f"0:{n}"), 20)
        for n, prompt in enumerate(PROMPTS)
    ]
    free, constrained, rows = map(list, zip(*plain, strict=True))
    assert sum(map(len, rows)) >= 5
    for size in (1, 4):
        mined = mining.mine(lm, PROMPTS, banned, max_new_tokens=20, batch_size=size)
        assert (mined.free, mined.constrained) == (free, constrained)
        found = [
            (row["generation_raw"], row["rejected_decoded"], row["multi_chosen_decoded"])
            for row in mined.ftpo
        ]
        assert found == [row for part in rows for row in part]
    assert not mining.count(constrained, banned)
    assert [tuple(pair.values()) for pair in mined.pairs] == [
        triple for triple in zip(PROMPTS, constrained, free, strict=True) if triple[1] != triple[2]
    ]
    assert mining.sample(lm, PROMPTS, max_new_tokens=20) == free


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("bloom", {}),
        ("mistral", {"sliding_window": 4}),
        ("gemma2", {"sliding_window": 4, "attn_implementation": "eager"}),
    ],
)
@torch.no_grad()
def test_the_cache_gives_uncached_logits_as_rows_branch_step_back_and_end(
    architecture, options, monkeypatch
):
    monkeypatch.setattr("kit.model.decoding._SPARE", 3)
    words, rng = pair_models.tokenizer("words"), random.Random(0)
    lm = kit.LM(pair_models.model(words, architecture, **options), words)
    prompts = [rng.choices(range(50), k=size) for size in (9, 1, 5, 7)]
    rows = [decoding.Continuation(prompt, rng.randint(3, 9)) for prompt in prompts * 3]
    sizes = []

    def pick(groups, logits):
        sizes.append(len(groups))
        for group, found in zip(groups, logits, strict=True):
            for row in group:
                expected = lm.model(torch.tensor([row.ids]), use_cache=False).logits[0, -1]
                torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
                if rng.random() < 0.2:
                    del row.tokens[-3:]
                row.extend([rng.choice([7, 7, 7, 20])])

    decoding.decode(lm.model, [rows], pick, "decoding")
    assert sizes[0] == 4 < max(sizes) and not any(row.left for row in rows)


def test_a_model_with_no_cache_to_rewind_is_refused():
    words = pair_models.tokenizer("words")
    with pytest.raises(kit.InputError, match="cannot step back"):
        kit.mining.sample(kit.LM(pair_models.model(words, "mamba"), words), ["a"])


@pytest.mark.parametrize(
    ("kind", "template"),
    [("chat", "auto"), ("pieces", BARE), ("words", kit.Template(prompt="{prompt}, "))],
)
def test_mined_rows_load_with_the_prompt_that_the_model_read(kind, template, tmp_path):
    lm = tiny(kind, template)
    mined = mining.mine(lm, ["the cat"] * 8, [re.compile(r"[b-z]{3}")], max_new_tokens=8)
    mined.save(tmp_path / "run")
    assert mining.load(tmp_path / "run") == mined
    prompt = lm.encoder.prompt_ids("the cat")
    for row in mined.ftpo:
        assert (
            lm.encoder.ids(row["context_with_chat_template"].removesuffix(row["generation_raw"]))
            == prompt
        )
    data = kit.data.ftpo(mined.ftpo, lm, rejected_strength=0, min_chosen=1, stop_words=())
    raw = lm.tokenizer.convert_ids_to_tokens
    assert sorted(
        (raw(row["rejected_token_id"]), raw(row["chosen_ids"])) for row in data
    ) == sorted((row["rejected_raw"], row["multi_chosen_raw"]) for row in mined.ftpo)
    assert len(kit.data.pairs(tmp_path / "run" / "dpo_pairs_dataset.jsonl")) == len(mined.pairs)


def test_a_saved_run_of_version_1_opens(tmp_path):
    folder = FIXTURES / "mining_v1"
    mined = mining.load(folder)
    assert (
        mining.count(mined.free, mined.summary["banned"]).total() == mined.summary["free_hits"] > 0
    )
    for mode, rows in (("ftpo", mined.ftpo), ("dpo", mined.pairs)):
        data = kit.data.antislop(
            folder, {"finetune_max_seq_length": 99}, tokenizer=tiny(), mode=mode
        )
        assert data.report.read == len(rows)
    (tmp_path / "mining.json").write_text(
        '{"format": "kit.mining", "version": 2}', encoding="utf-8"
    )
    with pytest.raises(kit.InputError, match="version 2"):
        mining.load(tmp_path)


def test_a_phrase_stays_where_nothing_can_replace_it(tmp_path):
    with pytest.warns(kit.KitWarning, match="Nothing was mined"):
        mined = mining.mine(tiny(), PROMPTS, [re.compile(r"\w")], max_new_tokens=6)
    assert mined.constrained == mined.free
    assert mined.summary["constrained_hits"] == mined.summary["free_hits"] > 0
    mined.save(tmp_path / "run")
    assert mining.load(tmp_path / "run").ftpo == []


def test_sampling_options():
    lm = tiny()
    usual = mining.sample(lm, PROMPTS, max_new_tokens=8)
    assert mining.sample(lm, PROMPTS, max_new_tokens=8, seed=1) != usual
    greedy = lm.continue_ids(
        [lm.encoder.prompt_ids(prompt) for prompt in PROMPTS], [8] * len(PROMPTS)
    )
    for option in ({"top_k": 1}, {"min_p": 1}, {"temperature": 1e-6}):
        texts = mining.sample(lm, PROMPTS, max_new_tokens=8, **option)
        assert texts == [lm.tokenizer.decode(ids).strip() for ids in greedy] != usual
    short = tiny(max_length=len(lm.encoder.prompt_ids("far")) + 2)
    assert mining.sample(short, ["far"]) == mining.sample(lm, ["far"], max_new_tokens=2)


@pytest.mark.parametrize(
    ("prompts", "banned", "options", "message"),
    [
        ("cat", BANNED, {}, "must be a sequence"),
        ([], BANNED, {}, "is empty"),
        (["cat", " "], BANNED, {}, "row 1: the prompt is blank"),
        (["cat " * 40], BANNED, {}, "row 0: its .* tokens fill"),
        (PROMPTS, "cat", {}, "put it in a list"),
        (PROMPTS, re.compile("cat"), {}, "must be a sequence"),
        (PROMPTS, [], {}, "holds no phrase"),
        (PROMPTS, ["cat", " "], {}, "entry 1"),
        (PROMPTS, [re.compile("a*")], {}, "matches empty text"),
        (PROMPTS, BANNED, {"temperature": 0}, "temperature"),
        (PROMPTS, BANNED, {"min_p": 2}, "min_p"),
        (PROMPTS, BANNED, {"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_input(prompts, banned, options, message):
    with pytest.raises(kit.InputError, match=message):
        mining.mine(tiny(max_length=32), prompts, banned, **options)


def test_phrases_match_whole_words_in_any_case(tmp_path):
    texts = ["ART, artist, smart. Couldn’t  help it.", "long shadows, shadows", "他微笑了"]
    banned = ["art", "couldn't help", "long shadows", "shadows", "微笑"]
    (tmp_path / "a.json").write_text(
        json.dumps([[phrase, 9] for phrase in banned]), encoding="utf-8"
    )
    (tmp_path / "a.txt").write_text("\n".join(banned), encoding="utf-8")
    for source in (banned, tmp_path / "a.json", tmp_path / "a.txt"):
        assert mining.count(texts, source) == dict.fromkeys(banned, 1)


def test_searching_the_end_of_a_text_misses_no_phrase():
    rng, bans = random.Random(0), Bans(["a", "ab b", "b, a a", "猫 a"])
    for _ in range(300):
        text, since = (
            "".join(rng.choices(["a ", "ab ", "b ", "b, ", "a", "猫"], k=14)),
            rng.randrange(30),
        )
        assert bans.find(text, since) == [hit for hit in bans.find(text) if hit.end >= since]


def test_overused_phrases():
    texts = ["The soft glow faded.", "A soft glow, Ann.", "Soft glow. Ann Ann"]
    # Half as many words, so rates are doubled.
    table = mining.overused(texts, ["soft " * 23 + "glow"])
    assert table.values.tolist() == [["glow", 3, 3, 1, 3.0], ["soft glow", 3, 3, 1, 3.0]]
    assert list(mining.overused(texts, ["x " * 24], min_texts=2, max_words=1, top=2).phrase) == [
        "ann",
        "glow",
    ]
    assert mining.count(texts, table.phrase) == {"soft glow": 3}
    with pytest.raises(kit.InputError, match="one column"):
        mining.count(texts, table)
