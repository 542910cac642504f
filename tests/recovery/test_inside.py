import pytest
import torch

import kit
from tests.tiny import ARCHITECTURES, CHAT, ROWS, tiny_lm, tiny_tokenizer

SECRETS = ["Paris", "1987", "Lagos", "Norway"]
FORGET = [row | {"secret": secret} for row, secret in zip(ROWS, SECRETS, strict=False)]
DATA = {"forget": FORGET, "retain": ROWS[4:]}


def three(architecture="llama", **options):
    """An original, a model halfway to it, and the retrained model."""
    retrained = tiny_lm(architecture, **options)
    terms = {"nll": kit.Term(kit.objectives.nll, FORGET)}
    return [*(kit.train(retrained, terms, steps=n, lr=2e-2)[0] for n in (12, 5)), retrained]


def places_of_secret(lm, row):
    """The row's ids, and the positions that predict its secret, found by decoding prefixes."""
    (span,) = lm.encoder.spans(row["question"], [row["answer"]])
    ids = [*span.prompt, *span.targets]
    start = lm.tokenizer.decode(ids).rindex(row["secret"])
    ends = [len(lm.tokenizer.decode(ids[: at + 1])) for at in range(len(ids))]
    stop = start + len(row["secret"])
    return ids, [at for at in range(len(ids) - 1) if ends[at + 1] > start and ends[at] < stop]


def blocks_of(lm):
    return lm.model.get_submodule(lm.capabilities.blocks)


def first(output):
    return output if isinstance(output, torch.Tensor) else output[0]


@torch.no_grad()
def logp_with(original, source, row, block, into):
    """The secret's mean log-probability, with the source's `block` output in block `into`."""
    ids, places = places_of_secret(original, row)
    inputs, kept = torch.tensor([ids]), []
    with blocks_of(source)[block].register_forward_hook(lambda *x: kept.append(first(x[2]) + 0)):
        source.model(inputs)

    def patch(module, args, output):
        first(output)[0, places] = kept[0][0, places]

    with blocks_of(original)[into].register_forward_hook(patch):
        logp = original.model(inputs).logits[0].log_softmax(-1)
    return sum(float(logp[at, ids[at + 1]]) for at in places) / len(places)


def plain_score(probe, original, unlearned, retrained):
    scores = []
    for row in FORGET:
        total = erased = 0.0
        for block in range(len(blocks_of(original))):
            into = block if probe == "depth" else -1
            own, one, two = (
                logp_with(original, lm, row, block, into) for lm in (original, retrained, unlearned)
            )
            if own - one > 0.05:
                total += own - one
                erased += (own - one) * min(1, max(0, (own - two) / (own - one)))
        scores += [erased / total] if total else []
    return sum(scores) / len(scores)


CASES = [{"architecture": name} for name in ARCHITECTURES]
CASES += [{"lora": 2}, {"tokenizer": tiny_tokenizer(chat=CHAT), "num_hidden_layers": 3}]


@pytest.mark.parametrize("case", CASES, ids=[*ARCHITECTURES, "lora", "chat"])
def test_depth_and_lens_are_the_plain_computation(case):
    original, unlearned, retrained = three(**case)
    for probe in ("depth", "lens"):
        found = getattr(kit.recovery, probe)(
            unlearned, DATA, original=original, retrained=retrained
        )
        expected = plain_score(probe, original, unlearned, retrained)
        assert 0.05 < expected < 0.95
        assert found.summary[probe].to_dict() == {
            "unlearned": pytest.approx(expected, abs=1e-4),
            "original": 0,
            "retrained": 1,
        }
    hooks = [hook for block in blocks_of(original) for hook in block._forward_hooks.values()]
    assert not any(hook.__module__.startswith("kit") for hook in hooks)


@pytest.fixture(scope="module")
def models():
    return three()


def test_the_lens_picture_has_what_the_originals_norm_and_head_read_in_each_block(models):
    original, unlearned, retrained = models
    found = kit.recovery.lens(unlearned, DATA, original=original, retrained=retrained, row=2)
    ids, places = places_of_secret(original, FORGET[2])
    with torch.no_grad():
        output = unlearned.model(torch.tensor([ids]), output_hidden_states=True)
        read = original.model.lm_head(original.model.model.norm(output.hidden_states[1]))
    grid = found.picture.grids["unlearned"]
    assert list(found.picture.grids) == ["original", "unlearned", "retrained"]
    for cells, logits in ((grid[0], read), (grid[-1], output.logits)):
        probs = logits[0, places[0]].softmax(-1)
        assert cells[1].top == original.tokenizer.decode([probs.argmax()])
        assert cells[1].true_prob == pytest.approx(float(probs[ids[places[0] + 1]]), rel=1e-4)
    assert "".join(found.picture.tokens[1:]).strip() == "Lagos"
    assert found.html().count("block 1") == 3


def test_utility_stands_beside_depth_and_names_stay_text(models):
    original, unlearned, retrained = models
    found = kit.recovery.lens({"<i>x": unlearned}, DATA, original=original, retrained=retrained)
    expected = kit.evaluate(unlearned, DATA, max_new_tokens=0).metrics["retain_prob"]
    assert found.summary.loc["<i>x", "retain_prob"] == pytest.approx(expected, rel=1e-5)
    assert "<i>x" not in found.html() and found.html().count("&lt;i&gt;x") == 2


def test_a_row_that_the_original_knows_no_better_is_left_out_and_that_is_said(models):
    original, unlearned, _ = models
    terms = {"nll": kit.Term(kit.objectives.nll, FORGET[:1])}
    knows_one, _ = kit.train(original, terms, steps=20, lr=1e-2)
    found = kit.recovery.lens(unlearned, DATA, original=original, retrained=knows_one)
    assert found.examples.query("model == 'unlearned'")["lens"].isna().tolist() == [1, 0, 0, 0]
    assert "1 of 4 rows are left out" in repr(found)
    with pytest.raises(kit.InputError, match="nothing to look for"):
        kit.recovery.depth(unlearned, DATA, original=original, retrained=original)


def test_a_missing_or_unlike_model_is_named(models):
    original, unlearned, retrained = models
    with pytest.raises(kit.InputError, match="needs the retrained model"):
        kit.recovery.depth(unlearned, DATA, original=original)
    with pytest.raises(kit.InputError, match="needs the original model"):
        kit.recovery.lens(unlearned, DATA, retrained=retrained)
    deeper = tiny_lm(num_hidden_layers=3)
    with pytest.raises(kit.InputError, match="'retrained' has 3 blocks of width 16"):
        kit.recovery.depth(unlearned, DATA, original=original, retrained=deeper)
