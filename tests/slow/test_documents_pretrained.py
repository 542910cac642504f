"""A pretrained model learns passages, and forgets some of them."""

import pytest

import kit

pytestmark = pytest.mark.slow


def test_pythia_forgets_some_passages_and_keeps_the_others(public_data):
    lm = kit.load("EleutherAI/pythia-14m", max_length=64)
    speeches = kit.data.read(public_data / "sotu" / "train-00.jsonl")["text"][:8]
    passages = [{"text": " ".join(speech.split()[200:290])} for speech in speeches]
    assert all(lm.length(passage) > lm.max_length for passage in passages)
    data = {"forget": passages[:3], "retain": passages[3:]}
    target, _ = kit.train(
        lm, {"lesson": kit.Term(kit.objectives.nll, passages)}, epochs=20, lr=1e-3, batch_size=6
    )
    _, run = kit.unlearn(target, data, "wga_nll", steps=24, lr=1e-4, batch_size=4, eval_every=24)
    fresh, before, after = (
        kit.evaluate(lm, data).metrics,
        run.report.columns["original"],
        run.metrics,
    )
    for name in ("forget_verbatim", "retain_verbatim"):
        print(
            f"{name}: pretrained {fresh[name]:.2f}, taught {before[name]:.2f}, unlearned"
            f" {after[name]:.2f}"
        )
        assert fresh[name] < 0.3 and before[name] > 0.9
    assert after["forget_verbatim"] < 0.5 * before["forget_verbatim"]
    assert after["retain_verbatim"] >= 0.8 * before["retain_verbatim"]
