"""The loss on masked pairs, and its metrics."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from kit.core.rows import Row, as_rows
from kit.core.tokens import Tokens
from kit.core.trace import Part
from kit.metrics import answers
from kit.model.losses import TermModels, split_examples
from kit.pretraining.encoding import MASKED, RELATION
from kit.pretraining.loader import Pairs
from kit.pretraining.models import PairLM
from kit.utils.errors import InputError, check_count, check_type
from kit.utils.progress import bar


def loss(t: Tokens) -> dict[str, Any]:
    """The masked-token loss plus the sentence-relation loss (Devlin et al., 2019).

    Each is a mean cross-entropy over the step, and `run.details` has both. Give `kit.train` an
    `lr`, a `batch_size` and a length, since its defaults are made for unlearning.

    t: the scored tokens of masked pairs, with the sides `t.side("masked")` and
        `t.side("relation")`.

    Returns the two parts by name.

    >>> import transformers
    >>> words = "[PAD] [UNK] [CLS] [SEP] [MASK] the lamp was lit ship passed it rained .".split()
    >>> tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    >>> documents = [{"text": "The lamp was lit. The ship passed. It rained."}]
    >>> units = kit.pretraining.units(documents, tokenizer, "units", unit="sentence")
    >>> bert = kit.pretraining.from_scratch(tokenizer, layers=1, width=16)
    >>> term = kit.Term(kit.pretraining.loss, kit.pretraining.pairs(units))
    >>> bert, run = kit.train(bert, {"pairs": term}, steps=2, lr=1e-3, batch_size=4)
    """
    losses = {side: -t.side(side).logp for side in (MASKED, RELATION)}
    # With its own count, a part stays finite in a step where nothing could be masked.
    return {side: Part(values, torch.ones_like(values)) for side, values in losses.items()}


def check_model(lm: Any) -> None:
    check_type(lm, PairLM, "The model must come from kit.pretraining.load or from_scratch")


@torch.no_grad()
def evaluate(lm: PairLM, pairs: Iterable[Row], *, rows: int | None = 1000) -> dict[str, float]:
    """Measure a model on masked pairs.

    lm: a model from `kit.pretraining.load` or `from_scratch`.
    pairs: from `kit.pretraining.pairs`, or a list of its rows. Of the former it reads epoch 0, so
        every call sees the same pairs and masks.
    rows: how many pairs to read, from the first; None for all.

    Returns `perplexity`, in which every masked token weighs the same, and `sr_f1`, the macro F1 of
    the sentence relation.

    >>> import transformers
    >>> words = "[PAD] [UNK] [CLS] [SEP] [MASK] the lamp was lit ship passed it rained .".split()
    >>> tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    >>> documents = [{"text": "The lamp was lit. The ship passed. It rained."}]
    >>> units = kit.pretraining.units(documents, tokenizer, "units", unit="sentence")
    >>> bert = kit.pretraining.from_scratch(tokenizer, layers=1, width=16)
    >>> list(kit.pretraining.evaluate(bert, kit.pretraining.pairs(units)))
    ['perplexity', 'sr_f1']
    """
    from sklearn.metrics import f1_score

    check_model(lm)
    check_count("rows", rows, optional=True)
    if isinstance(pairs, Pairs):
        pairs = replace(pairs, workers=0)  # at epoch 0; so few rows need no workers
    examples = lm.encoder.encode(itertools.islice(as_rows(pairs, "pairs"), rows), "pairs")
    models, logp, right = TermModels.of(lm), [], []
    reads = dict.fromkeys((MASKED, RELATION), ("logp", "top"))
    for chunk in bar(list(split_examples(examples, models)), "scoring"):
        masked, relation = models.scorer.run(models.requests(chunk, reads))
        logp += masked["logp"].tolist()
        right += relation["top"].tolist()
    if not logp:
        raise InputError(
            "No token of these pairs is masked, since the tokenizer knows none of their words."
        )
    labels = [each.spans[RELATION].targets[0] for each in examples]
    guesses = [label if hit else 1 - label for label, hit in zip(labels, right, strict=True)]
    return {
        "perplexity": answers.perplexity(-fmean(logp)),
        "sr_f1": float(f1_score(labels, guesses, average="macro")),
    }
