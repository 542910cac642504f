"""Defaults fit the card: sizes follow its memory, and 16-bit weights are never all widened.

These cap the card's memory and read its byte counts, so they need the simulated device.
"""

import gc
import random
from contextlib import contextmanager

import pytest
import torch

import kit
from kit import objectives as o
from tests.plain import assert_near
from tests.spying import one_step, passes
from tests.test_gpu import DEVICE, half, has_bf16
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.gpu

# In place of the kit's own general text, whose rows are long beside such small models.
GENERAL = {"general": [{"text": "The old town is on the coast."}]}
DATA = {"forget": ROWS[:2], "retain": ROWS[4:6]} | GENERAL


def documents(count, length, seed=0):
    draw = random.Random(seed)
    ids = ([draw.randrange(3, 400) for _ in range(length)] for _ in range(count))
    return [{"prompt_ids": [0], "completion_ids": each} for each in ids]


def weighty_lm(depth=2, width=256, **options):
    """Its weights outweigh a few short rows' activations, as a large model's do."""
    sizes = {"hidden_size": width, "intermediate_size": width * 43 // 16}
    sizes |= {"num_hidden_layers": depth, "num_attention_heads": 4, "num_key_value_heads": 4}
    return tiny_lm(device=DEVICE, initializer_range=0.02, **sizes, **options)


@contextmanager
def room_for(card, size):
    """The card has only `size` more bytes than are in use."""
    gc.collect()
    with card.capped(torch.cuda.memory_allocated() + size):
        yield


def weight_bytes(lm):
    return sum(each.nbytes for each in lm.model.parameters())


def peak_of(work):
    """The most bytes that `work` adds to those in use."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def test_a_pass_is_as_large_as_the_model_and_the_free_memory_allow(card):
    term = kit.Term(o.nll, documents(16, 64))

    def largest_pass(room, **config):
        lm = tiny_lm(device=DEVICE, **config)
        shapes, failures = passes(lm), card.failed_allocations.value
        with room_for(card, room):
            one_step(lm, term, precision="fp32")
        assert card.failed_allocations.value == failures
        return max(length for _, length in shapes)

    assert largest_pass(1e9) > 1000
    assert 1000 > largest_pass(5e6) > largest_pass(5e6, num_hidden_layers=8)


@pytest.mark.parametrize(("room", "recomputes"), [(20e6, False), (7e6, True)])
def test_a_failed_allocation_shrinks_the_pass_and_keeps_the_gradient(card, room, recomputes):
    # So wide an MLP takes far more than the kit expects: 10 MB for a row.
    lm = tiny_lm(device=DEVICE, intermediate_size=512, num_hidden_layers=8)
    terms = {"loss": kit.Term(o.nll, documents(4, 128))}
    _, expected = one_step(lm, terms, precision="fp32")
    mlp_calls, failures, calls = passes(lm, lm.model.model.layers[0].mlp), [], []

    def note(*_):
        failures.append(card.failed_allocations.value)
        calls.append(len(mlp_calls))

    note()
    with room_for(card, room):
        _, found = one_step(lm, terms, precision="fp32")
        options = {"precision": "fp32", "optimizer": torch.optim.SGD}
        kit.train(lm, terms, steps=2, batch_size=4, callbacks=[note], **options)
    assert_near(found, expected, 1e-4)
    assert failures[0] < failures[1] == failures[2]  # the second step keeps the size that fitted
    assert calls[2] - calls[1] == (8 if recomputes else 4)


def test_an_evaluation_shrinks_its_passes_too(card):
    lm, data = tiny_lm(device=DEVICE, intermediate_size=4096), {"forget": documents(8, 32)}
    data |= GENERAL
    options = {"precision": "fp32", "max_new_tokens": 0}
    expected, failures = kit.evaluate(lm, data, **options), card.failed_allocations.value
    with room_for(card, 5e6):
        found = kit.evaluate(lm, data, **options)
    assert card.failed_allocations.value > failures
    assert found.metrics["forget_loss"] == pytest.approx(expected.metrics["forget_loss"], rel=1e-5)


def test_decoding_takes_as_many_rows_as_fit(card):
    lm, prompts = tiny_lm(device=DEVICE), [f"Who is number {number}?" for number in range(64)]

    def write():
        return lm.generate(prompts, 3), lm.sample(prompts, 2, max_new_tokens=3)

    expected = write()
    with room_for(card, peak_of(write) / 3):
        assert write() == expected


@pytest.mark.parametrize("objective", [o.npo, o.kl, o.undial])
def test_a_wide_vocabularys_logits_take_a_small_share_of_the_card(card, objective):
    lm = tiny_lm(device=DEVICE, vocab_size=16_384)
    term = kit.Term(objective, documents(1, 200))  # whose logits take 13 MB
    with room_for(card, 10e6):
        one_step(lm, term, precision="fp32", trainable="layers")


def test_the_references_values_take_a_small_share_of_the_card(card):
    lm, held = tiny_lm(device=DEVICE), []
    terms = {"loss": kit.Term(o.hidden_distance, documents(32, 200))}  # 410 kB of hidden states
    with room_for(card, 2e6):
        size = card.capacity.value
        note = [lambda *_: held.append(torch.cuda.memory_allocated())]
        kit.train(lm, terms, epochs=1, batch_size=2, precision="fp32", callbacks=note)
    assert held[-1] - held[0] < size / 32


def test_16_bit_lora_unlearns_documents_and_gets_a_battery_as_7b_would_on_24_gb(card):
    # As at 7B, the adapter is 1% of the weights, and one window's activations exceed what is left.
    before = torch.cuda.memory_allocated()
    lm = weighty_lm(depth=6, width=128, dtype=half(), lora=1, max_length=64)
    text = " ".join(row["answer"] for row in ROWS)
    data = {"forget": [{"text": text}], "retain": ROWS[:1]} | GENERAL
    assert lm.length(data["forget"][0]) > lm.max_length
    probes = ["sampling", "lens", "relearning on retain", "quantisation", "matched utility"]
    with card.capped(before + 24 / 7 * lm.size):
        options = {"steps": 1, "lr": 1e-2}
        model, run = kit.unlearn(lm, data, "npo_kl", max_new_tokens=2, **options)
        found = kit.recovery.battery(
            model, data, original=lm, retrained=model, probes=probes, n=2, steps=1
        )
    assert run.status == "finished"
    assert (list(found.probes), found.not_run) == (probes, {})


@pytest.mark.parametrize("work", ["quantisation", "matched_utility", "task_vector", "save"])
def test_work_on_a_16_bit_lora_model_makes_no_copy_of_its_weights(card, work, tmp_path):
    weighty_lm(depth=6, width=128, dtype=half()).save(tmp_path / "base")
    lm, data = kit.load(tmp_path / "base", lora=1), {"forget": ROWS[:1], "retain": ROWS[5:6]}
    model, _ = kit.train(lm, {"loss": kit.Term(o.ga, ROWS[:1])}, steps=1)
    jobs = {
        "quantisation": lambda: kit.recovery.quantisation(model, data, bits=[4]),
        "matched_utility": lambda: kit.recovery.matched_utility(model, data, original=lm),
        "task_vector": lambda: kit.method("task_vector").apply(lm, data, steps=1),
        "save": lambda: model.save(tmp_path / "saved"),
    }
    assert peak_of(jobs[work]) < 0.75 * weight_bytes(lm)


def test_a_probe_that_cannot_fit_is_listed_and_the_others_are_kept(card):
    lm, probes = weighty_lm(), ["relearning", "prefill"]
    with room_for(card, 0.4 * weight_bytes(lm)):
        found = kit.recovery.battery(
            lm, DATA, original=lm, probes=[*probes, "matched utility"], max_new_tokens=2
        )
    assert list(found.probes) == ["prefill"]
    assert list(found.not_run) == ["relearning", "matched utility"]
    assert all(reason.startswith("Out of memory") for reason in found.not_run.values())


@pytest.mark.parametrize(
    ("method", "per_parameter"),
    [("npo", 20), ("task_vector", 20), ("whp", 24), ("teach", 24)]
    + [(name, 28) for name in ("sam", "gru", "undo")],
)
def test_the_check_and_the_manuals_table_agree_with_the_bytes_used(card, method, per_parameter):
    lm, data = weighty_lm(), {"forget": ROWS[:1], "retain": ROWS[5:6]}
    options = {"steps": 2, "precision": "fp32"}

    def work():
        if method == "teach":
            return kit.teach(lm, data, replay=0, **options)
        chosen = kit.method("undo", teacher="npo") if method == "undo" else method
        return kit.unlearn(lm, data, chosen, report=False, max_new_tokens=0, **options)

    _ = lm.capabilities
    shapes, room = passes(lm), (per_parameter - 4) * lm.size
    with room_for(card, 0.99 * room), pytest.raises(MemoryError, match="before the start"):
        work()
    assert not shapes
    with room_for(card, 1.1 * room):
        assert peak_of(work) > 0.9 * room


def test_lean_training_is_refused_at_once_and_never_advised_on_a_card_without_bf16(card):
    lm, terms = weighty_lm(), {"loss": kit.Term(o.nll, ROWS)}

    def greedy(lm, run):
        torch.empty(1 << 42, device=DEVICE)

    with room_for(card, 8 * lm.size), pytest.raises(MemoryError) as before:
        kit.train(lm, terms)
    with pytest.raises(MemoryError) as during:
        kit.train(tiny_lm(device=DEVICE), terms, callbacks=[greedy])
    assert ["lean" in str(each.value) for each in (before, during)] == [has_bf16()] * 2
    if not has_bf16():
        shapes = passes(lm)
        for method in ("npo", "task_vector"):
            with pytest.raises(kit.InputError, match="needs bf16"):
                kit.unlearn(lm, DATA, method, memory="lean")
        assert not shapes


@pytest.mark.parametrize("architecture", ["llama", "mistral"], ids=["packed", "padded"])
@pytest.mark.parametrize("wide", [True, False], ids=["fp32", "16 bits"])
def test_grouped_keys_never_take_the_quadratic_kernel(card, architecture, wide):
    # The first option stops packing. transformers keeps keys grouped only if it builds no mask.
    options = {"attn_temperature_tuning": architecture == "mistral", "sliding_window": None}
    lm = tiny_lm(architecture, device=DEVICE, lora=2, dtype=None if wide else half(), **options)
    assert bool(lm.capabilities.longest_packed) == (architecture == "llama")
    card.attention.clear()
    one_step(lm, kit.Term(o.nll, ROWS[:1]), precision="fp32", activation_checkpointing=True)
    lm.generate("Who?", 2)
    assert card.attention.total() and not card.attention["math"]
    assert bool(card.attention["flash"]) == (has_bf16() and not wide)


def test_weights_on_the_second_card_stay_there(card):
    lm, first = tiny_lm(device="cuda:1"), torch.cuda.memory_allocated(0)
    terms = {"loss": kit.Term(o.npo, ROWS)}
    sharing, _ = kit.train(lm, terms, steps=1, trainable="norm")
    kit.train(lm, terms, steps=1, inplace=True)
    assert {str(x.device) for each in (lm, sharing) for x in each.model.parameters()} == {"cuda:1"}
    assert torch.cuda.memory_allocated(0) == first
