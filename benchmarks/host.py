"""What a step and a decoded token cost the host, which is what a GPU waits for on a small model.

The model has 16 blocks of almost no width, so nearly all of the time is Python and dispatch.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import speed_models
import speed_plain
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kit

SHAPE, ROWS, ROUNDS = "thin", 2, 7


class Calls(TorchDispatchMode):
    """Counts the operators that compute. A view launches no kernel."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not func.is_view
        return func(*args, **kwargs or {})


def marginal(work: Callable[[int], object], few: int, many: int) -> str:
    """The calls and the CPU time of one more step or token, without the set-up."""

    def calls(count: int) -> int:
        with Calls() as seen:
            work(count)
        return seen.count

    def seconds(count: int) -> float:
        start = time.process_time()
        work(count)
        return time.process_time() - start

    work(few)
    times = [(seconds(many) - seconds(few)) / (many - few) for _ in range(ROUNDS)]
    count = (calls(many) - calls(few)) / (many - few)
    return f"{count:,.0f} | {statistics.median(times) * 1e3:.1f} ms"


def main() -> None:
    torch.set_num_threads(1)
    model, tokenizer = speed_models.model_and_tokenizer(SHAPE, "cpu")
    lm = kit.LM(model, tokenizer, template="plain")
    forget, retain = (speed_models.rows(ROWS, SHAPE, seed) for seed in (0, 1))
    terms = {
        "npo": kit.Term(kit.objectives.npo, forget),
        "nll": kit.Term(kit.objectives.nll, retain),
    }
    plain: Any = [(partial(speed_plain.npo, beta=0.1), forget, 1.0), (speed_plain.nll, retain, 1.0)]
    ids = torch.tensor([speed_plain.encode(tokenizer, forget[0]["question"], "")[0]])
    options: dict[str, Any] = {"batch_size": ROWS, "lr": 1e-5, "trainable": None}
    lines = {
        "A step of NPO + NLL, kit": lambda n: kit.train(lm, terms, steps=n, **options),
        "The same, plain loop": lambda n: speed_plain.train(
            model.requires_grad_(), tokenizer, plain, epochs=n, **options
        ),
        "A decoded token, kit": lambda n: lm.generate([forget[0]["question"]], n),
        "The same, `generate`": lambda n: model.generate(
            ids, max_new_tokens=n, do_sample=False, pad_token_id=0
        ),
    }
    print("| Work | Operator calls | Host time |\n|---|---|---|")
    for title, work in lines.items():
        print(f"| {title} | {marginal(work, 2, 12)} |", flush=True)


if __name__ == "__main__":
    main()
