"""Each score against a plain computation: one text at a time, full logits, float64."""

import collections
import copy
import functools
import math
import zlib

import numpy as np
import pytest
import torch
import transformers

import kit
from kit.evaluation.membership.neighbours import Rewriter
from kit.evaluation.membership.texts import AuditText
from kit.model.scoring import head, moments
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer

TEXTS = [f"{row['question']} {row['answer']}" for row in ROWS]
WORDS = [
    "the",
    "salt",
    "orchard",
    "was",
    "born",
    "in",
    "lagos",
    "he",
    "she",
    "wrote",
    "old",
    "town",
    "##s",
    "?",
    ".",
]


def audited(lm, rows=TEXTS, **options):
    return kit.audit(lm, rows[: len(rows) // 2], rows[len(rows) // 2 :], **options).examples


def table(lm, ids):
    return lm.model(torch.tensor([ids])).logits[0, :-1].double().log_softmax(1)


def logp_of(lm, ids):
    return table(lm, ids)[range(len(ids) - 1), ids[1:]]


def encoded(lm, text):
    return lm.tokenizer(text)["input_ids"]


def loss(lm, text):
    return -logp_of(lm, encoded(lm, text)).mean().item()


def lowest(values, k):
    return np.mean(sorted(values.tolist())[: max(1, int(k * len(values)))])


def standard(logps, ids):
    mean = (logps.exp() * logps).sum(1)
    return (logps[range(len(ids)), ids] - mean) / (logps.exp() * (logps - mean[:, None]) ** 2).sum(
        1
    ).sqrt()


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-6)


@pytest.mark.parametrize(
    ("architecture", "adds", "k"),
    [("llama", "<s> $A", None), ("phi", None, 0.5), ("gemma2", "<s> $A", 0.01), ("bloom", None, 1)],
)
def test_the_default_scores(architecture, adds, k):
    lm = tiny_lm(architecture, tokenizer=tiny_tokenizer(adds=adds))
    if architecture == "phi":
        lm.model.lm_head.bias.data = torch.linspace(-2, 2, len(lm.tokenizer))
    found = audited(lm, k=k)
    assert list(found)[-6:] == ["loss", "zlib", "lowercase", "min_k", "min_k_pp", "blind"]
    for text, row in zip(TEXTS, found.itertuples(), strict=True):
        ids, own = encoded(lm, text), loss(lm, text)
        assert row.tokens == len(ids) - 1
        close(row.loss, -own)
        close(row.zlib, -own / len(zlib.compress(text.encode())))
        close(row.lowercase, loss(lm, text.lower()) / own)
        close(row.min_k, lowest(logp_of(lm, ids), k or 0.2))
        close(row.min_k_pp, lowest(standard(table(lm, ids), ids[1:]), k or 0.2))
    close(audited(lm, scores="loss").loss, found.loss)


def test_an_eos_that_the_tokenizer_adds_is_not_scored():
    plain, ended = (
        tiny_lm(tokenizer=tiny_tokenizer(adds=adds)) for adds in ("<s> $A", "<s> $A </s>")
    )
    close(audited(ended, scores="loss").loss, [-loss(plain, text) for text in TEXTS])


@pytest.mark.parametrize("scale", [0.0, 1.0, 12.0])
def test_standard_scores_over_tiles_and_at_probabilities_near_1(monkeypatch, scale):
    monkeypatch.setitem(head._TILE_LOGITS, "cpu", 1)
    lm = tiny_lm()
    lm.model.resize_token_embeddings(2049, mean_resizing=False)  # the third tile holds one token
    weight = lm.model.lm_head.weight.data
    weight.copy_(torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))
    final = scale * torch.randn(40, 16, generator=torch.Generator().manual_seed(1))
    logps = (final.double() @ weight.double().T).log_softmax(1)
    ids = torch.cat([logps[:36].argmax(1), torch.tensor([0, 1023, 1024, 2048])])
    logp, z = moments.standard_scores(lm.scorer(), final, ids)
    np.testing.assert_allclose(logp, logps[range(40), ids], rtol=1e-3, atol=1e-12)
    np.testing.assert_allclose(z, standard(logps, ids) if scale else 0, rtol=1e-3, atol=1e-7)
    assert scale < 12 or logp.max() > -1e-9


def test_reference_has_its_own_tokenizer():
    lm, other = tiny_lm(), tiny_lm("gpt2", tokenizer=tiny_tokenizer("sentencepiece", "<s> $A"))
    found = audited(lm, scores="reference", reference=other).reference
    close(found, [loss(other, text) - loss(lm, text) for text in TEXTS])


def test_dc_pdd():
    lm, corpus, texts = tiny_lm(), TEXTS[:3], [f"{text} {text}" for text in TEXTS]
    counts = collections.Counter(token for text in corpus for token in encoded(lm, text))
    expected, terms = [], []
    for text in texts:
        ids, firsts = encoded(lm, text), {}
        for token, logp in zip(ids[1:], logp_of(lm, ids).tolist(), strict=True):
            frequency = (counts[token] + 1) / (counts.total() + len(lm.tokenizer))
            firsts.setdefault(token, min(0.01, -math.exp(logp) * math.log(frequency)))
        expected.append(np.mean(list(firsts.values())))
        terms += firsts.values()
    assert min(terms) < max(terms) == 0.01
    close(audited(lm, texts, scores="dc_pdd", corpus=iter(corpus)).dc_pdd, expected)


def test_the_five_share_one_pass():
    lm, calls = tiny_lm(), []
    assert lm.capabilities
    lm.model.get_input_embeddings().register_forward_hook(lambda *_: calls.append(1))
    audited(
        lm,
        scores=["loss", "zlib", "min_k", "min_k_pp", "dc_pdd", lambda t: t.logp.max()],
        corpus=TEXTS,
    )
    assert len(calls) == 1


@pytest.mark.parametrize("adds", [None, "<s> $A"])
def test_recall(adds):
    lm, shots = tiny_lm(tokenizer=tiny_tokenizer(adds=adds)), [TEXTS[-1], "Not among them."]
    bare = functools.partial(lm.tokenizer.encode, add_special_tokens=False)
    prefix = [0] * bool(adds) + [token for shot in shots for token in bare(shot) + bare("\n\n")]
    found = audited(lm, scores=["loss", "recall"], prefix=shots)
    given = [
        -logp_of(lm, prefix + bare(text))[1 - len(encoded(lm, text)) :].mean().item()
        for text in TEXTS
    ]
    close(found.recall, [*np.divide(given, [loss(lm, text) for text in TEXTS])[:-1], math.nan])
    assert found.loss.notna().all()


@pytest.mark.filterwarnings("ignore:The blind baseline")
def test_recall_draws_twelve_non_members_which_leave_its_test():
    lm, outside = tiny_lm(), [f"Book {n}" for n in range(15)]
    first, second = (kit.audit(lm, TEXTS, outside, scores="recall", seed=seed) for seed in (0, 1))
    assert first.table.loc["recall", ["members", "nonmembers"]].tolist() == [8, 3]
    assert list(first.examples.recall.isna()) != list(second.examples.recall.isna())
    assert any("without the 12 non-members" in note for note in first.notes)


def windowed(lm, ids, size, prefix=()):
    parts = [ids[at : at + size] for at in range(0, len(ids) - 1, size - 1)]
    return torch.cat([logp_of(lm, [*prefix, *part])[len(prefix) :] for part in parts])


def test_a_long_text_is_scored_whole_in_windows():
    lm, texts = tiny_lm("gpt2", max_position_embeddings=16), [" ".join(TEXTS[n:]) for n in range(4)]
    result = kit.audit(lm, texts[:2], texts[2:], scores=["min_k", "recall"], prefix=TEXTS[:1])
    prefix = (encoded(lm, TEXTS[0]) + encoded(lm, "\n\n"))[-7:]
    for text, row in zip(texts, result.examples.itertuples(), strict=True):
        ids = encoded(lm, text)
        assert row.tokens == len(ids) - 1 > 32
        close(row.min_k, lowest(windowed(lm, ids, 16), 0.2))
        close(
            row.recall, (windowed(lm, ids, 9, prefix).mean() / windowed(lm, ids, 9).mean()).item()
        )
    assert "4 texts are longer than 16 tokens" in repr(result)
    assert "the last 7 of the prefix" in repr(result)


@pytest.mark.parametrize(("architecture", "lora", "size"), [("gpt2", None, 256), ("llama", 2, 8)])
def test_grad_norm(monkeypatch, architecture, lora, size):
    monkeypatch.setitem(kit.model.scoring.scorer._PASS_TOKENS, "cpu", size)
    lm, expected = tiny_lm(architecture, lora=lora, max_length=size), []
    twin = kit.LM(copy.deepcopy(lm.model).requires_grad_(True), lm.tokenizer)
    for text in TEXTS[:4]:
        twin.model.zero_grad()
        (-windowed(twin, encoded(lm, text), size).mean()).backward()
        expected.append(-np.mean([p.grad.norm().item() for p in twin.model.parameters()]))
    before = [p.requires_grad for p in lm.model.train().parameters()]
    with torch.no_grad():
        close(audited(lm, TEXTS[:4], scores="grad_norm").grad_norm, expected)
    assert [p.requires_grad for p in lm.model.parameters()] == before
    assert all(p.grad is None for p in lm.model.parameters())


@functools.cache
def masked_lm():
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = transformers.BertTokenizer(
        vocab={name: number for number, name in enumerate(names)}
    )
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = transformers.BertConfig(
        vocab_size=len(names), max_position_embeddings=16, initializer_range=0.5, **sizes
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return transformers.BertForMaskedLM(config).eval(), tokenizer


def test_neighbour(tmp_path):
    """With five words, the 25 copies are the five best other guesses for each."""
    lm, (model, tokenizer), expected = tiny_lm(), masked_lm(), []
    texts = [
        "he was born in lagos",
        "she wrote the salt orchard",
        "the old town was salt",
        "in lagos he wrote salt",
    ]
    for text in texts:
        copies = []
        for at, word in enumerate(words := text.split()):
            masked = tokenizer(
                " ".join([*words[:at], "[MASK]", *words[at + 1 :]]), return_tensors="pt"
            )
            order = model(**masked).logits[0, at + 1, 5:].argsort(descending=True)
            guesses = [WORDS[n].lstrip("#") for n in order if WORDS[n] != word][:5]
            copies += [" ".join([*words[:at], guess, *words[at + 1 :]]) for guess in guesses]
        expected.append(np.mean([loss(lm, each) for each in copies]) - loss(lm, text))
    for part in masked_lm():
        part.save_pretrained(tmp_path)
    for source in (masked_lm(), tmp_path):
        close(audited(lm, texts, scores="neighbour", masked_lm=source).neighbour, expected)
    assert not np.allclose(
        audited(lm, texts, masked_lm=masked_lm(), neighbours=3).neighbour, expected
    )


def test_a_neighbour_differs_in_one_token_of_the_answer():
    rewriter, answer = (
        Rewriter(masked_lm(), torch.device("cpu")),
        "She\n\nwrote  the Salt Orchard in Lagos " * 5,
    )
    text = AuditText("row", {}, answer, "he was born in the old town?")
    copies = rewriter.copies(text, 25, 0)
    assert len(set(copies)) == 25
    assert copies == rewriter.copies(text, 25, 0) != rewriter.copies(text, 25, 1)
    for each in copies:
        ((old, new),) = [
            pair for pair in zip(answer.split(), each.split(), strict=True) if pair[0] != pair[1]
        ]
        assert each.count("\n\n") == each.count("  ") == 5
        assert not new.isalpha() or old.istitle() == new.istitle()


@pytest.mark.parametrize("chat", [None, CHAT])
def test_of_a_question_row_only_the_answer_is_scored(chat):
    lm = tiny_lm(tokenizer=tiny_tokenizer(chat=chat))

    def answer_loss(question, answer):
        asked = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        prompt, rest = (
            (asked, f"{answer}<|im_end|>")
            if chat
            else (f"Question: {question}\nAnswer:", f" {answer}</s>")
        )
        return (
            -logp_of(lm, encoded(lm, prompt + rest))[len(encoded(lm, prompt)) - 1 :].mean().item()
        )

    for row in audited(lm, ROWS).itertuples():
        own = answer_loss(row.question, row.text)
        close([row.loss, row.zlib], [-own, -own / len(zlib.compress(row.text.encode()))])
        close(row.lowercase, answer_loss(row.question, row.text.lower()) / own)


@pytest.mark.parametrize("rows", [TEXTS[:4], ROWS[:4]])
def test_all_ten_in_bf16(rows):
    inputs = {
        "reference": tiny_lm(seed=1),
        "corpus": rows,
        "masked_lm": masked_lm(),
        "prefix": ROWS[4:6],
    }
    wide, narrow = (
        audited(tiny_lm(dtype=dtype), rows, scores="all", neighbours=3, **inputs).iloc[:, -11:]
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert wide.columns[0] == "loss"
    np.testing.assert_allclose(narrow, wide, rtol=0.05, atol=0.03, equal_nan=False)


def test_a_users_score_reads_what_an_objective_reads():
    lm, other = tiny_lm(max_length=12), tiny_lm(seed=1)

    def entropy(t):
        return t.mean(
            t.map_logits(lambda logits: -(logits.softmax(1) * logits.log_softmax(1)).sum(1))
        )

    scores = {
        "spoil": lambda t: t.logp.zero_().sum(),
        "loss": "loss",
        "mean": lambda t: t.mean(t.logp),
    }
    scores |= {
        "gap": lambda t: (t.logp - t.ref_logp).mean(),
        "size": lambda t: len(t.text),
        "entropy": entropy,
    }
    found = audited(lm, scores=scores, reference=other)
    close(found["mean"], found.loss)
    for text, row in zip(TEXTS, found.itertuples(), strict=True):
        ids = encoded(lm, text)
        logps = torch.cat(
            [table(lm, ids[at : at + 12]) for at in range(0, len(ids) - 1, 11)]
        ).detach()
        close(row.gap, (windowed(lm, ids, 12) - windowed(other, ids, 12)).mean().item())
        close([row.entropy, row.size], [-(logps.exp() * logps).sum(1).mean(), len(text)])


def test_the_privacy_leak_of_an_evaluation():
    lm, retrained = tiny_lm(seed=2), tiny_lm(seed=3)
    rows = [{"question": a["question"], "answer": b["answer"]} for a in ROWS[:3] for b in ROWS]
    data = {"forget": rows[::2][:11], "holdout": rows[1::2]}

    def score(model, row, end):
        prompt = f"Question: {row['question']}\nAnswer:"
        ids = encoded(model, f"{prompt} {row['answer']}{end}")
        return -lowest(logp_of(model, ids)[len(encoded(model, prompt)) - 1 :], 0.4)

    def chance_that_forget_is_higher(model, end=""):
        forget, holdout = ([score(model, row, end) for row in side] for side in data.values())
        return np.mean([a > b for a in forget for b in holdout])

    ours, theirs = map(chance_that_forget_is_higher, (lm, retrained))
    metrics = kit.evaluate(lm, data, retrained=retrained, max_new_tokens=0).metrics
    assert len({ours, theirs, 0.5}) == 3
    assert metrics["forget_holdout_auc"] == pytest.approx(1 - ours)
    assert metrics["privacy_leak"] == pytest.approx(100 * (ours - theirs) / theirs)
    with_the_end = chance_that_forget_is_higher(lm, "</s>")
    assert with_the_end != ours
    assert kit.audit(lm, *data.values(), scores="min_k", k=0.4).table.auc["min_k"] == pytest.approx(
        1 - with_the_end
    )
