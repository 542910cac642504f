"""What a model or a function does to fixed inputs, in a few numbers to store beside a result.

Weights and code do not show a hook, a buffer or a class attribute. These do. Machines round
differently, so two records are compared with `same`, never with ==.
"""

import platform
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from kit.core.rows import Example, Row
from kit.core.tokens import Tokens, notes
from kit.core.trace import Objective, Part, made_up, named_parts, uniform, values_of
from kit.model.base import Model
from kit.model.losses import Prepare, TermModels, micro_batches, prepared_examples
from kit.model.scoring.precision import half_dtype
from kit.utils import distributed
from kit.utils.seeding import seeded
from kit.utils.storage import fingerprint

Record = dict[str, Any]

# How far two summaries may lie apart, as a share of their length: on one machine, and for a model
# between machines.
_HERE, _ELSEWHERE, _ELSEWHERE_16_BIT = 3e-5, 2e-3, 0.15
_SUMS = 16
_PASS_TOKENS, _OWN_TOKENS, _CHARACTERS = 64, 448, 50_000
_CHUNK_TOKENS, _MOST_LOGITS = 512, 1 << 29
_NEAR, _FAR = 0.1, (0.5, 1.0, 2.0, 4.0, 6.0, 8.0)  # drifts of the made-up model from its reference


class Summary:
    """Sums of numbers under fixed random weights, so that a change to any one number moves them."""

    def __init__(self) -> None:
        self._sums, self._added = torch.zeros(_SUMS, dtype=torch.float64), 0

    def add(self, values: Any) -> None:
        # asinh keeps a few huge values from hiding a change to the others.
        flat = torch.as_tensor(values).detach().cpu().flatten().double()
        flat = flat.asinh().nan_to_num(99, 98, -98)
        table = torch.nn.functional.pad(flat, (0, -len(flat) % _SUMS)).view(-1, _SUMS)
        self._sums += (table * uniform(self._added, *table.shape)).sum(0)
        self._added += 1

    def numbers(self) -> list[float]:
        return self._sums.tolist()


def record(
    lm: Model, summaries: Sequence[Summary], *, exact: str = "", of_lm: bool = False
) -> Record:
    """The summaries, and where they were made.

    exact: a key of what must be equal.
    of_lm: the numbers went through the model, which amplifies rounding.
    """
    elsewhere = _HERE
    if of_lm:
        elsewhere = _ELSEWHERE_16_BIT if half_dtype(lm.model) else _ELSEWHERE
    device = torch.cuda.get_device_name(lm.device) if lm.device.type == "cuda" else lm.device.type
    kernels = [
        torch.__version__,
        torch.get_float32_matmul_precision(),
        lm.model.config._attn_implementation,
    ]
    machine = fingerprint(
        platform.node(), device, kernels, torch.get_num_threads(), distributed.world_size()
    )
    return {
        "exact": exact,
        "sums": [each.numbers() for each in summaries],
        "machine": machine,
        "elsewhere": elsewhere,
    }


def same(stored: Record | str | None, now: Record | str | None) -> bool:
    """Whether two records, or two keys, are of one behaviour.

    None is what could not be tried, and equals nothing.
    """
    if not isinstance(stored, Mapping) or not isinstance(now, Mapping):
        return now is not None and stored == now
    share = _HERE if stored["machine"] == now["machine"] else now["elsewhere"]
    pairs = zip(np.array(stored["sums"]), np.array(now["sums"]), strict=True)
    return stored["exact"] == now["exact"] and all(
        np.linalg.norm(a - b) <= share * np.linalg.norm(b) for a, b in pairs
    )


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Seed torch, NumPy and Python inside the block, and leave the caller's states as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with seeded(device, 0):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _trial_ids(lm: Model, rows: Iterable[Row]) -> list[int]:
    size = min(len(lm.tokenizer), len(lm.model.get_input_embeddings().weight))
    texts = (cell for row in rows for cell in row.values() if isinstance(cell, str))
    text = " ".join(texts)[:_CHARACTERS]
    own = lm.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    fixed = random.Random(0).choices(range(size), k=_PASS_TOKENS)
    return fixed + list(dict.fromkeys(own))[:_OWN_TOKENS]


@torch.no_grad()
def of_model(lm: Model, rows: Iterable[Row] = ()) -> Record:
    """The model's fingerprint, and its logits on fixed tokens and on those of `rows`.

    A hook may single those out. `same(stored, of_model(lm))` says whether `lm` is the model that a
    result was stored for.
    """
    summary = Summary()
    with repeatable(lm.device), lm.computing():
        for ids in torch.tensor([_trial_ids(lm, rows)], device=lm.device).split(
            min(_PASS_TOKENS, lm.max_length), 1
        ):
            logits = lm.model.eval()(input_ids=ids)[0].float().flatten(0, -2).clamp(min=-1e4)
            # An offset that a token's logits share means nothing; a reward model has one.
            if logits.shape[-1] > 1:
                logits = logits - logits.mean(-1, keepdim=True)
            summary.add((logits * uniform("positions", len(logits), 1).to(logits.device)).sum(0))
    exact = fingerprint(lm.fingerprint(), sorted(getattr(lm.encoder, "stop_ids", ())))
    return record(lm, [summary], exact=exact, of_lm=True)


def of_objective(
    lm: Model,
    objective: Objective,
    prepare: Prepare | None,
    examples: Sequence[Example],
    teachers: Mapping[str, Model] | None = None,
) -> Record | None:
    """The objective's values and gradients on made-up scores, or None if it fails on them.

    All examples are tried, since it may look each up in a table. The first are also tried far from
    the reference.
    """
    shape, values, gradients = TermModels.of(lm, teachers=teachers).shape, Summary(), Summary()

    def score(rows: Sequence[Row]) -> Tokens:
        prepared = prepared_examples(lm.encoder, rows)
        return Tokens(prepared, made_up(prepared, shape, seed=-1), shape)

    def attempt(chunk: Sequence[Example], seed: int, drift: float) -> int:
        """Returns how many logits it took."""
        with torch.no_grad():
            constants = prepare([example.fields for example in chunk], score) if prepare else {}
        sides = made_up(chunk, shape, seed, drift)
        t, losses = Tokens(chunk, sides, shape), []
        for part in named_parts(objective(t, **constants)).values():
            losses.append(values_of(part).sum())
            for each in part if isinstance(part, Part) else [part]:
                values.add(each)
        for each in notes(t).values():
            values.add(each)
        read = [x for own, _ in sides.values() for x in own.values.values()]
        if (total := torch.stack(losses).sum()).requires_grad:
            for gradient in torch.autograd.grad(total, read, materialize_grads=True):
                gradients.add(gradient)
        return sum(len(own.values.get("final", ())) for own, _ in sides.values()) * shape.vocabulary

    def chunks(tokens: int) -> Iterator[Sequence[Example]]:
        return (group[""] for group in micro_batches({"": examples}, None, tokens))

    first = next(chunks(_CHUNK_TOKENS // 4))
    trials = [
        *((first, drift) for drift in _FAR),
        *((chunk, _NEAR) for chunk in chunks(_CHUNK_TOKENS)),
    ]
    logits = 0
    try:
        with repeatable(shape.device), torch.enable_grad():
            for seed, (chunk, drift) in enumerate(trials):
                logits += attempt(chunk, seed, drift)
                if logits > _MOST_LOGITS:
                    break
    except Exception:  # a user's function may fail in any way, and the run itself will say how
        return None
    return record(lm, [values, gradients])
