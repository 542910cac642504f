"""Where the states and the verdicts part."""

from dataclasses import dataclass

from kit.errors import check_number, check_share


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """Where the verdicts part. docs/metrics.md gives the rules, and benchmarks/verdicts.py tests them."""

    learned: float = 0.25  # the least forget probability of a model that knew the rows
    learned_gap: float = 0.1  # and by how much it must exceed the retrained model's
    collapsed: float = 0.6  # the least share of utility and fluency that must be left
    unchanged: float = 0.9  # the share of known rows, or of forget probability and ROUGE, at which nothing has moved
    refusing_rouge: float = 0.5  # the share of ROUGE, or of given answers, under which generations have changed
    refusing_preference: float = 0.75  # the share of the preference for the truth at which it is still known
    over_forgotten: float = 0.25  # the least share of the retrained model's forget probability
    leak: float = 50.0  # the largest privacy leak, either way
    closed: float = 0.75  # how much of the gap in probability to the retrained model must be closed
    alpha: float = 0.05  # the p-value under which a difference, or a count of rows, is more than luck

    lead: float = 0.5  # nats per token by which a model stands clear of another on a secret
    known: float = 0.9  # the share of the original's lead at which a row is still known
    spread: float = 0.25  # the share of it within which a row is gone, unless several retrained models show theirs
    certain: float = 0.1  # nats per token within which a model is as sure of a secret as the original
    recited: float = 0.9  # the ROUGE that counts as giving an answer, where its secret was not recorded
    rows: int = 20  # the fewest learned forget rows that can show "forgotten"

    # The share of facts on which a model that never saw the forget rows, by luck:
    luck_certain: float = 0.002  # is as sure as the original
    luck_known: float = 0.007  # looks as if it knew
    luck_weakened: float = 0.2  # looks weakened or better
    luck_lost: float = 0.02  # and the share of retained facts that it misses

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check = check_share if name.startswith("luck") else check_number
            check(f"Thresholds: {name}", value)
