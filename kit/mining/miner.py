"""Mine FTPO rows and DPO pairs, in auto-antislop's file formats."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from kit.data.preference.token_text import TokenText
from kit.io import records
from kit.mining.backtracking import Backtracker, Fork
from kit.mining.ban_lists import Banned
from kit.mining.bans import Bans
from kit.mining.sampling import Sample, SamplingSettings, finish_samples, start_samples
from kit.model.lm import LM
from kit.utils.errors import warn
from kit.utils.interrupts import Interrupted, interruptible
from kit.utils.progress import bar, say
from kit.utils.public import public
from kit.utils.storage import (
    PathLike,
    as_path,
    new_folder,
    open_versioned,
    write_text,
    write_versioned,
)

_MARKER, _VERSION = "mining.json", 1
_BATCHES_AT_A_TIME = 8  # an interrupt loses no more than these
_ROW_FILES = ("iter_1_ftpo_pairs.jsonl", "dpo_pairs_dataset.jsonl")


@public("ftpo pairs free constrained summary save")
@dataclass(frozen=True, repr=False)
class Mined:
    """What `kit.mining.mine` found.

    ftpo: One row per step back, for `kit.data.ftpo`. A context is stored as text, so it may be
        tokenised differently than it was sampled.
    pairs: For `kit.data.pairs`: the constrained text against the free one, for each prompt where it
        has fewer hits. Both may be cut off at `max_new_tokens`, and training adds an EOS.
    free, constrained: One text per prompt, sampled without and with the bans.
    summary: The model, bans, settings and counts of hits.
    """

    ftpo: list[dict[str, Any]]
    pairs: list[dict[str, str]]
    free: list[str]
    constrained: list[str]
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"Mined {len(self.ftpo)} FTPO rows and {len(self.pairs)} pairs from {len(self.free)}"
            f" prompts. The free texts have {self.summary['free_hits']} hits, the constrained ones"
            f" {self.summary['constrained_hits']}."
        )

    def save(self, path: PathLike) -> None:
        """Write a folder like an auto-antislop run's, for `kit.mining.load` or `kit.data.antislop`.

        path: The folder. It gets `iter_1_ftpo_pairs.jsonl`, `dpo_pairs_dataset.jsonl` and
            `mining.json`.
        """
        with new_folder(path, marker=_MARKER) as folder:
            for name, rows in zip(_ROW_FILES, (self.ftpo, self.pairs), strict=True):
                write_text(folder / name, "".join(json.dumps(row) + "\n" for row in rows))
            rest = {"summary": self.summary, "free": self.free, "constrained": self.constrained}
            write_versioned(folder / _MARKER, "mining", _VERSION, rest)


def load(path: PathLike) -> Mined:
    """Open what `mine(...).save` wrote.

    path: The folder.

    Returns the same result as that `mine`.

    >>> import re
    >>> mined = kit.mining.mine(lm, ["Tell a story."], [re.compile("[aeiou]")], max_new_tokens=8)
    >>> mined.save("run")
    >>> len(kit.mining.load("run").free)
    1
    """
    with open_versioned(as_path(path) / _MARKER, _MARKER, "mining", _VERSION) as saved:
        ftpo, pairs = ([row.fields for row in records(as_path(path) / name)] for name in _ROW_FILES)
        return Mined(ftpo, pairs, saved["free"], saved["constrained"], saved["summary"])


def _spell_prompt(lm: LM, sample: Sample) -> str:
    """The prompt as text that encodes to what the model read.

    The encoder may add a BOS or hold back a last space.
    """
    text, ids = lm.encoder.prompt_text(sample.prompt), list(sample.prompt_ids)
    first = lm.encoder.decode(ids[:1])
    for spelling in (text, text.rstrip(" "), first + text, first + text.rstrip(" ")):
        if lm.encoder.ids(spelling) == ids:
            return spelling
    return lm.encoder.decode(ids)


def _make_ftpo_row(lm: LM, reader: TokenText, sample: Sample, fork: Fork) -> dict[str, Any]:
    chosen, raw = list(reversed(fork.chosen)), lm.tokenizer.convert_ids_to_tokens
    generation = reader.text(fork.before)
    return {
        "prompt_raw": sample.prompt,
        "generation_raw": generation,
        "context_with_chat_template": _spell_prompt(lm, sample) + generation,
        "rejected_decoded": reader.text([fork.rejected]),
        "rejected_raw": raw(fork.rejected),
        "chosen_decoded": reader.text(chosen[-1:]),
        "chosen_raw": raw(chosen[-1]),
        "multi_chosen_decoded": [reader.text([token]) for token in chosen],
        "multi_chosen_raw": raw(chosen),
        "validator": {"class": fork.hit.kind, "rule": fork.hit.rule},
    }


def _mine_more(
    mined: Mined, lm: LM, samples: list[Sample], bans: Bans, settings: SamplingSettings
) -> Mined:
    """A new result that holds `mined` and what these samples add to it."""
    free = finish_samples(lm, samples, settings, "Sampling")
    reader = TokenText(lm.tokenizer)
    special = {token for token, added in lm.tokenizer.added_tokens_decoder.items() if added.special}
    special.update(lm.tokenizer.all_special_ids, lm.encoder.stop_ids)
    trackers = [Backtracker(sample, bans, reader, special, settings.min_p) for sample in samples]
    # Both texts are the same up to the first hit, so that part is sampled once.
    for tracker in trackers:
        tracker.sample.revise = tracker.revise
        tracker.revise()
    constrained = finish_samples(lm, samples, settings, "Backtracking")

    rows, pairs, summary = list(mined.ftpo), list(mined.pairs), dict(mined.summary)
    for tracker, chosen, rejected in zip(trackers, constrained, free, strict=True):
        sample = tracker.sample
        rows += [_make_ftpo_row(lm, reader, sample, fork) for fork in tracker.forks()]
        before, after = (bans.count([text]).total() for text in (rejected, chosen))
        if after < before:
            pairs.append({"prompt": sample.prompt, "chosen": chosen, "rejected": rejected})
        summary["free_hits"] += before
        summary["constrained_hits"] += after
    return Mined(rows, pairs, mined.free + free, mined.constrained + constrained, summary)


@interruptible
def mine(
    lm: LM,
    prompts: Iterable[str],
    banned: Banned,
    *,
    max_new_tokens: int = 128,
    temperature: float = 1.0,
    top_k: int = 20,
    min_p: float = 0.01,
    batch_size: int = 32,
    seed: int = 0,
) -> Mined:
    """Mine preference data against banned phrases, by sampling with backtracking.

    Each prompt is sampled freely, and then again from its first banned phrase. The token that holds
    the phrase's first character is rejected. The chosen tokens are the other candidates that pass
    min-p against the best one remaining, have two characters and a letter or digit, and complete no
    ban. One of them is sampled, and the text goes on.

    A phrase stays where no candidate can replace it, or once a text has stepped back twice
    `max_new_tokens` times; `.summary["constrained_hits"]` counts these. An interrupt raises
    `kit.Interrupted`, whose `.run` has what was mined from the first prompts.

    lm: The model. One with recurrent layers, such as Mamba, cannot step back and is refused.
    prompts: Strings, each of which goes through the model's template.
    banned: As for `kit.mining.count`. `kit.data.ftpo` drops rows that reject a stop word, so ban
        "scent of", not "the scent of".
    max_new_tokens: The most tokens per text. The model's `max_length` may allow fewer.
    temperature, top_k, min_p: Each token is drawn, at this temperature, from the `top_k` likeliest
        that have at least `min_p` of the best one's probability.
    batch_size: How many texts are sampled at once. Each prompt has its own random numbers, so this
        changes no text, rounding aside.
    seed: Of the sampling.

    Returns a result with `.ftpo` and `.pairs` for the builders of those names, the `.free` and
    `.constrained` texts, a `.summary`, and `.save(path)`.

    >>> import re
    >>> mined = kit.mining.mine(lm, ["Tell a story."], [re.compile("[aeiou]")], max_new_tokens=8)
    >>> len(mined.free), len(mined.constrained)
    (1, 1)
    """
    bans = Bans(banned)
    settings = SamplingSettings(max_new_tokens, temperature, top_k, min_p, batch_size, seed)
    samples = start_samples(lm, prompts, settings)
    summary = {"model": lm.name, "free_hits": 0, "constrained_hits": 0, "banned": bans.rules}
    mined = Mined([], [], [], [], summary | asdict(settings))
    size = _BATCHES_AT_A_TIME * batch_size
    try:
        for start in bar(range(0, len(samples), size), "Mining"):
            mined = _mine_more(mined, lm, samples[start : start + size], bans, settings)
    except KeyboardInterrupt:
        message = f"{len(mined.free)} of the {len(samples)} prompts are mined."
        raise Interrupted(message, None, mined) from None
    say(repr(mined))
    if not mined.ftpo:
        warn(
            "Nothing was mined. Use more prompts, longer texts or other phrases; `overused` finds"
            " some."
        )
    return mined
