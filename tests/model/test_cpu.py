"""The CPU's shortcuts give the plain results."""

import threading

import torch

import kit
from kit import objectives as o
from kit.model.scoring import cpu, head
from tests.spying import one_step
from tests.tiny import ROWS, tiny_model, tiny_tokenizer

TERMS = {"npo": kit.Term(o.npo, ROWS[:4]), "kl": kit.Term(o.kl, ROWS[4:])}


def test_tiles_in_threads_give_the_gradient_of_one_thread(monkeypatch):
    monkeypatch.setitem(head._TILE_LOGITS, "cpu", 1)
    lm, other = (kit.LM(tiny_model("phi", seed, 5000), tiny_tokenizer()) for seed in (0, 1))
    _, expected = one_step(lm, TERMS, reference=other)
    torch.set_num_threads(3)
    torch.testing.assert_close(one_step(lm, TERMS, reference=other)[1], expected)
    with torch.inference_mode():
        assert kit.evaluate(lm, {"forget": ROWS}, max_new_tokens=0).metrics["forget_loss"] > 0


def test_each_worker_has_one_core_and_other_threads_keep_theirs():
    torch.set_num_threads(2)
    found = list(cpu.thread_map(lambda _: torch.get_num_threads(), range(8), torch.device("cpu")))
    later = threading.Thread(target=lambda: found.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert [*found, torch.get_num_threads()] == [1] * 8 + [2, 2]
