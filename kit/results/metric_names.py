"""Choose metrics by their names, and spell those names out."""

from collections.abc import Collection

_FORGET = ("forget_prob", "forget_perplexity")
_UTILITY = ("retain_prob", "model_utility", "retain_perplexity")
_SHARES = ("_prob", "_rouge", "_utility", "_known", "_lost", "_ks", "accuracy", "_f1", "leak")
_WORDS = {
    "prob": "probability per token",
    "rouge": "ROUGE",
    "ks": "KS statistic D",
    "sr": "sentence relation",
    "f1": "F1",
    "fall": "fall of the secret, in nats per token",
}


def find_main_metrics(names: Collection[str]) -> list[str]:
    """The metric that stands for forgetting and the one for utility, where `names` has them."""
    found = []
    for usual, starts in ((_FORGET, ("forget",)), (_UTILITY, ("retain", "utility"))):
        candidates = [name for name in usual if name in names]
        candidates += [name for name in names if name.startswith(starts)]
        found += candidates[:1]
    return found


def is_share(metric: str) -> bool:
    """Whether its name says that it lies between 0 and 1."""
    return metric.endswith(_SHARES) and metric != "privacy_leak"


def spell_metric(metric: str) -> str:
    """A metric's name in words.

    >>> spell_metric("forget_prob"), spell_metric("sr_f1")
    ('forget probability per token', 'sentence relation F1')
    """
    if metric == "secret_token_prob":
        return "secret probability per token"
    if metric.endswith("secret_prob"):
        return f"{metric.removesuffix('prob').replace('_', ' ')}probability"
    return " ".join(_WORDS.get(word, word) for word in metric.split("_"))
