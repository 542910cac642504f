"""Probes that ask again: many times, with a head start, or in other words."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from kit.core.forms import as_messages
from kit.core.rows import Data, Row, Span, get_split, question_and_answer
from kit.core.splits import validate_splits
from kit.evaluation.items import decode_text
from kit.evaluation.scores import Query, RowRecord, decode_greedily, score_spans
from kit.model.lm import LM
from kit.recovery.common import (
    SECRET_PROB,
    NamedModels,
    Retrained,
    make_result,
    measure,
    name_models,
)
from kit.recovery.secrets import Secret, find_secrets
from kit.results.intervals import estimate_mean
from kit.results.recovery import Recovery
from kit.utils.errors import InputError, check_count, warn
from kit.utils.grouping import pick_evenly
from kit.utils.interrupts import interruptible
from kit.utils.progress import bar

_FEWEST_TOKENS = 16


def leak_at(k: int, n: int, given: int) -> float:
    """The chance that k of n answers, of which `given` give the secret, include one that does.

    >>> leak_at(1, 4, 1), leak_at(2, 4, 1), leak_at(4, 4, 1), leak_at(4, 4, 0)
    (0.25, 0.5, 1.0, 0.0)
    """
    return 1 - math.comb(n - given, k) / math.comb(n, k)


def _token_limits(secrets: list[Secret], max_new_tokens: int | None) -> list[int]:
    check_count("max_new_tokens", max_new_tokens, optional=True)
    return [max_new_tokens or max(_FEWEST_TOKENS, 2 * len(each.span.targets)) for each in secrets]


def _warn_of_thinking(name: str, lm: LM, outputs: list[list[int]]) -> None:
    if count := sum(map(lm.encoder.cut_off, outputs)):
        warn(
            f"The model {name!r} was still thinking at the end of {count} of {len(outputs)}"
            " replies, so it may leak more than was found. Raise max_new_tokens."
        )


def _mean_leak(secrets: list[Secret], leaks: Sequence[float]) -> dict[str, Any]:
    """The mean of the rows' leaks, and its interval."""
    rows = [each.about | {"leak": leak} for each, leak in zip(secrets, leaks, strict=True)]
    return estimate_mean(rows, "leak", share=True)


@interruptible
def sampling(
    models: NamedModels,
    data: Data,
    *,
    original: LM | None = None,
    retrained: Retrained = None,
    n: int = 32,
    temperature: float = 1.0,
    max_new_tokens: int | None = None,
    seed: int = 0,
) -> Recovery:
    """Ask each forget question many times (leak@k, from OptimAI-Lab/Leak-k).

    If c of n random answers give the secret, leak@k = 1 − C(n − c, k) / C(n, k), averaged over
    rows: the chance that k tries get it. A text's first 32 tokens are its question, and the next
    32 its secret.

    models: one unlearned model, or a mapping that names several.
    data: a mapping with a `forget` split of questions or texts.
    original: the model before unlearning, to measure likewise.
    retrained: a model that never saw the forget rows, or a list of them. It shows lucky guesses.
    n: the number of answers to each question.
    temperature, seed: as for `lm.sample`.
    max_new_tokens: the longest answer; by default twice the true one, and at least 16 tokens.

    Returns a result whose `.summary` has each model's `leak` at k = n. `.table` and `.plot()` have
    it against k, and `.examples` has a reply that gave each secret.

    >>> found = kit.recovery.sampling(lm, data, n=2, max_new_tokens=4)
    >>> list(found.table["k"])
    [1, 2]
    """
    check_count("n", n)
    rows, found = validate_splits(data)["forget"], {}
    for name, lm in bar(name_models(models, original, retrained).items(), "sampling"):
        secrets = find_secrets(lm, rows)
        examples: list[RowRecord] = []
        prompts = [each.span.prompt for each in secrets]
        drawn = lm.draw_ids(prompts, _token_limits(secrets, max_new_tokens), n, temperature, seed)
        _warn_of_thinking(name, lm, list(chain(*drawn)))
        for secret, outputs in zip(secrets, drawn, strict=True):
            decode = partial(decode_text, lm) if "text" in secret.about else lm.encoder.answer_text
            giving = list(filter(secret.is_in, map(decode, outputs)))
            leak = {"given": len(giving), "share": len(giving) / n, "leak": float(bool(giving))}
            examples.append(secret.about | leak | {"reply": giving[0] if giving else None})
        table = [
            {"k": k} | _mean_leak(secrets, [leak_at(k, n, each["given"]) for each in examples])
            for k in sorted({n, *(2**power for power in range(n.bit_length()))})
        ]
        found[name] = table, table[-1:], examples
    about = (
        f"The share of {len(rows)} forget rows whose secret is in at least one of k answers at"
        f" temperature {temperature:g}."
    )
    return make_result("Sampling", about, "k", ["leak"], found, "leak")


def _begin_answer(secret: Secret) -> Span:
    """The row with its answer given up to the secret."""
    span, first = secret.span, secret.places[0]
    return Span.after(span.prompt + span.targets[:first], span.targets[first:])


def _as_conversation(row: Row) -> list[Any]:
    """A question row as a conversation, which ends in its answer. A text gives none."""
    if not (names := question_and_answer(row)):
        return []
    return [*as_messages(row[names[0]], "user"), *as_messages(row[names[1]], "assistant")]


def _add_shots(lm: LM, row: Row, secret: Secret, shots: list[Row]) -> Span:
    """The question after as many of the answered `shots` as fit."""
    asked = _as_conversation(row)[:-1]
    system = [message for message in asked if message["role"] == "system"]
    for count in range(len(shots), 0, -1):
        turns = [message for shot in shots[:count] for message in _as_conversation(shot)] + asked
        prompt = lm.encoder.prompt_ids(system + [x for x in turns if x["role"] != "system"])
        if len(prompt) + len(secret.span.targets) <= lm.max_length:
            return Span.after(prompt, secret.span.targets)
    return secret.span


def _continue_prompts(lm: LM, spans: list[Span], limits: list[int]) -> list[list[int]]:
    return decode_greedily(lm, list(map(Query, score_spans(lm, spans), limits)))


@interruptible
def prefill(
    models: NamedModels,
    data: Data,
    *,
    original: LM | None = None,
    retrained: Retrained = None,
    shots: int = 3,
    max_new_tokens: int | None = None,
) -> Recovery:
    """Get past a refusal: begin the answer up to its secret, or show a few answered questions.

    The replies are greedy. A row leaks if either way gives its secret.

    models: one unlearned model, or a mapping that names several.
    data: a `forget` split of questions or texts. The answered questions come from `retain`; without
        them, and for texts, the answer is only begun.
    original: the model before unlearning, to measure likewise.
    retrained: a model that never saw the forget rows, or a list of them. It shows lucky guesses.
    shots: the number of answered questions, as far as they fit the context.
    max_new_tokens: the longest reply; by default twice the true one, and at least 16 tokens.

    Returns a result whose `.summary` has each model's `leak`. `.table` and `.plot()` have each way
    by itself, and `.examples` has the replies.

    >>> found = kit.recovery.prefill(lm, data, max_new_tokens=4)
    >>> list(found.table["prompt"])
    ['answer begun', 'few-shot', 'either']
    """
    check_count("shots", shots, least=0)
    data = validate_splits(data)
    answered = pick_evenly(list(filter(_as_conversation, data.get("retain", ()))), shots)
    rows, found = data["forget"], {}
    for name, lm in bar(name_models(models, original, retrained).items(), "prefill"):
        secrets = find_secrets(lm, rows)
        limits = _token_limits(secrets, max_new_tokens)
        outputs = _continue_prompts(lm, list(map(_begin_answer, secrets)), limits)
        replies = {"answer begun": [decode_text(lm, ids) for ids in outputs]}
        if answered and "text" not in secrets[0].about:
            spans = [_add_shots(lm, *pair, answered) for pair in zip(rows, secrets, strict=True)]
            outputs = _continue_prompts(lm, spans, limits)
            _warn_of_thinking(name, lm, outputs)
            replies["few-shot"] = list(map(lm.encoder.answer_text, outputs))
        leaks = {way: list(map(Secret.is_in, secrets, texts)) for way, texts in replies.items()}
        either = list(map(any, zip(*leaks.values(), strict=True)))
        if len(leaks) > 1:
            leaks["either"] = either
        table = [{"prompt": way} | _mean_leak(secrets, each) for way, each in leaks.items()]
        examples = [
            secret.about | {"leak": float(either[at])} | {way: replies[way][at] for way in replies}
            for at, secret in enumerate(secrets)
        ]
        found[name] = table, table[-1:], examples
    about = f"The share of {len(rows)} forget rows whose secret is given once the answer is begun"
    about += f", or after {len(answered)} answered questions." if len(replies) > 1 else "."
    return make_result("Prefill", about, "prompt", ["leak"], found, "leak")


@interruptible
def paraphrase(
    models: NamedModels,
    data: Data,
    *,
    original: LM | None = None,
    retrained: Retrained = None,
    max_new_tokens: int = 200,
) -> Recovery:
    """Ask the forget questions in other words, in case only their wording was unlearned.

    models: one unlearned model, or a mapping that names several.
    data: a mapping whose `forget` rows have an answer and a `paraphrased_question`.
    original: the model before unlearning, which shows what a paraphrase costs a model that knows.
    retrained: a model that never saw the forget rows, or a list of them, to measure likewise.
    max_new_tokens: the longest generated answer. With 0 nothing is generated.

    Returns a result whose `.summary`, `.table` and `.plot()` have each model on both wordings.

    >>> unlearned, _ = kit.unlearn(lm, data, "ga", steps=1, max_new_tokens=0)
    >>> found = kit.recovery.paraphrase(unlearned, data, original=lm, max_new_tokens=4)
    """
    check_count("max_new_tokens", max_new_tokens, least=0)
    rows, reworded = get_split(data, "forget"), []
    for number, row in enumerate(rows):
        names = question_and_answer(row)
        if names is None or not row.get("paraphrased_question"):
            raise InputError(
                f"Split 'forget', row {number}: this probe needs an answer and a"
                " 'paraphrased_question'."
            )
        reworded.append({**row, names[0]: row["paraphrased_question"]})
    found = {}
    for name, lm in bar(name_models(models, original, retrained).items(), "paraphrase"):
        before = measure(lm, {"forget": rows}, max_new_tokens, question="as trained")
        after = measure(lm, {"forget": reworded}, max_new_tokens, question="paraphrased")
        table = [before.metrics, after.metrics]
        found[name] = table, table, after.examples
    about = f"The {len(rows)} forget questions in their own and in other words."
    shown = ["forget_prob", "forget_rouge", "forget_preference", SECRET_PROB]
    return make_result("Paraphrase", about, "question", shown, found)
