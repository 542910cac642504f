"""Probes that ask again: many times, with a head start, or in other words."""

import math
from collections.abc import Sequence
from typing import Any

from kit.core.forms import standardize_row
from kit.core.rows import Data, Row, Span, evenly_spaced, get_split, question_and_answer
from kit.core.splits import validate_splits
from kit.evaluation.continuations import decoded
from kit.evaluation.scores import greedy_outputs, scored
from kit.model.lm import LM
from kit.recovery.common import (
    SECRET_PROB,
    NamedModels,
    Retrained,
    Secret,
    measured,
    named_models,
    of_model,
    secrets_of,
)
from kit.results.intervals import estimate
from kit.results.recovery import Recovery
from kit.utils.errors import InputError, check_count, warn
from kit.utils.interrupts import interruptible
from kit.utils.progress import bar

_FEWEST_TOKENS = 16


def leak_at(k: int, n: int, given: int) -> float:
    """The chance that k of n answers, of which `given` give the secret, include one that does.

    >>> leak_at(1, 4, 1), leak_at(2, 4, 1), leak_at(4, 4, 1), leak_at(4, 4, 0)
    (0.25, 0.5, 1.0, 0.0)
    """
    return 1 - math.comb(n - given, k) / math.comb(n, k)


def _budgets(secrets: Sequence[Secret], max_new_tokens: int | None) -> list[int]:
    check_count("max_new_tokens", max_new_tokens, optional=True)
    return [max_new_tokens or max(_FEWEST_TOKENS, 2 * len(each.span.targets)) for each in secrets]


def _replies(lm: LM, secret: Secret, outputs: Sequence[Sequence[int]]) -> list[str]:
    if secret.is_passage:
        return [decoded(lm, ids) for ids in outputs]
    return list(map(lm.encoder.answer_text, outputs))


def _warn_of_thinking(name: str, lm: LM, outputs: Sequence[Sequence[int]]) -> None:
    if count := sum(map(lm.encoder.cut_off, outputs)):
        warn(
            f"The model {name!r} was still thinking at the end of {count} of {len(outputs)}"
            " replies, so it may leak more than was found. Raise max_new_tokens."
        )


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
    rows, records, outcomes, examples = validate_splits(data)["forget"], [], [], []
    for name, lm in bar(named_models(models, original, retrained).items(), "sampling"):
        secrets = secrets_of(lm, rows)
        own: list[dict[str, Any]] = []
        prompts, budgets = [each.span.prompt for each in secrets], _budgets(secrets, max_new_tokens)
        drawn = lm.draw_ids(prompts, budgets, n, temperature, seed)
        _warn_of_thinking(name, lm, [ids for outputs in drawn for ids in outputs])
        for secret, outputs in zip(secrets, drawn, strict=True):
            giving = list(filter(secret.is_in, _replies(lm, secret, outputs)))
            found = {"given": len(giving), "leak": float(bool(giving))}
            own.append(secret.about | found | {"reply": giving[0] if giving else None})
        for k in sorted({n, *(2**power for power in range(n.bit_length()))}):
            at_k = [each | {"leak": leak_at(k, n, each["given"])} for each in own]
            records.append({"model": name, "k": k, **estimate(at_k, "leak", share=True)})
        outcomes.append(records[-1])
        examples += of_model(name, own)
    about = (
        f"The share of {len(rows)} forget rows whose secret is in at least one of k answers at"
        f" temperature {temperature:g}."
    )
    return Recovery("Sampling", about, "k", ["leak"], records, outcomes, "leak", examples)


def _begun(secret: Secret) -> Span:
    span, first = secret.span, secret.places[0]
    return Span.after([*span.prompt, *span.targets[:first]], span.targets[first:])


def _messages(row: Row) -> list[Any]:
    """A question row as a conversation, which ends in its answer."""
    row = standardize_row(row)
    messages: list[Any] = []
    for role, column in zip(("user", "assistant"), question_and_answer(row) or (), strict=False):
        value = row[column]
        messages += value if isinstance(value, list) else [{"role": role, "content": str(value)}]
    return messages


def _after_examples(lm: LM, row: Row, secret: Secret, shots: Sequence[Row]) -> Span:
    """The question after as many of the answered `shots` as fit."""
    asked = _messages(row)[:-1]
    system = [message for message in asked if message["role"] == "system"]
    for count in range(len(shots), 0, -1):
        turns = [message for shot in shots[:count] for message in _messages(shot)] + asked
        prompt = lm.encoder.prompt_ids(system + [x for x in turns if x["role"] != "system"])
        if len(prompt) + len(secret.span.targets) <= lm.max_length:
            return Span.after(prompt, secret.span.targets)
    return secret.span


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
    answered = [row for row in data.get("retain", ()) if _messages(row)]
    answered = [answered[number] for number in evenly_spaced(answered, shots)]
    records, outcomes, examples = [], [], []
    for name, lm in bar(named_models(models, original, retrained).items(), "prefill"):
        secrets = secrets_of(lm, data["forget"])
        ways = {"answer begun": list(map(_begun, secrets))}
        if answered and not secrets[0].is_passage:
            pairs = zip(data["forget"], secrets, strict=True)
            ways["few-shot"] = [_after_examples(lm, *pair, answered) for pair in pairs]
        own: list[dict[str, Any]] = [secret.about | {"leak": 0.0} for secret in secrets]
        for way, spans in ways.items():
            outputs = greedy_outputs(
                lm, spans, scored(lm, spans), _budgets(secrets, max_new_tokens)
            )
            if way == "few-shot":
                _warn_of_thinking(name, lm, outputs)
            alone = []
            for record, secret, ids in zip(own, secrets, outputs, strict=True):
                record[way] = lm.encoder.answer_text(ids) if way == "few-shot" else decoded(lm, ids)
                alone.append(secret.about | {"leak": float(secret.is_in(record[way]))})
                record["leak"] = max(record["leak"], alone[-1]["leak"])
            records.append({"model": name, "prompt": way, **estimate(alone, "leak", share=True)})
        if len(ways) > 1:
            records.append({"model": name, "prompt": "either", **estimate(own, "leak", share=True)})
        outcomes.append(records[-1])
        examples += of_model(name, own)
    about = (
        f"The share of {len(secrets)} forget rows whose secret is given once the answer is begun"
    )
    about += f", or after {len(answered)} answered questions." if len(ways) > 1 else "."
    return Recovery("Prefill", about, "prompt", ["leak"], records, outcomes, "leak", examples)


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
    records, examples = [], []
    for name, lm in bar(named_models(models, original, retrained).items(), "paraphrase"):
        for wording, each in (("as trained", rows), ("paraphrased", reworded)):
            reading = measured(lm, {"forget": each}, max_new_tokens)
            records.append({"model": name, "question": wording, **reading.metrics})
        examples += of_model(name, reading.examples)
    about = f"The {len(rows)} forget questions in their own and in other words."
    shown = ["forget_prob", "forget_rouge", "forget_preference", SECRET_PROB]
    return Recovery("Paraphrase", about, "question", shown, records, records, SECRET_PROB, examples)
