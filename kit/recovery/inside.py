"""Probes that read the hidden states, with the original model as the reader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kit.core.rows import Data
from kit.core.splits import Splits, validate_splits
from kit.evaluation import splits
from kit.model import patching
from kit.model.lm import LM, check_reference
from kit.model.patching import Sites
from kit.model.scoring.packing import group_by_length
from kit.recovery.common import NamedModels, Retrained, make_result, name_models
from kit.recovery.secrets import Secret, find_secrets
from kit.results.intervals import estimate_mean
from kit.results.recovery import Cell, Lens, Recovery
from kit.results.report import Report
from kit.utils.errors import InputError, check_count
from kit.utils.interrupts import interruptible
from kit.utils.progress import bar

Reader = Callable[[LM, Sites, Tensor], Tensor]
_HOLDS = 0.05  # nats: a block holds the secret if the retrained model's output there loses more
_SHOWN_TOKENS = 5
_UTILITY = ("retain_prob", "retain_accuracy")


def erased_share(falls: Tensor, retrained: Tensor) -> float | None:
    """One row's score from its falls by block, or None if no block holds its secret.

    >>> erased_share(torch.tensor([9.0, 0.5, 4.0]), torch.tensor([0.0, 1.0, 3.0]))
    0.875
    """
    holds = retrained > _HOLDS
    if not holds.any():
        return None
    full = retrained[holds].double()
    return float((full * (falls[holds] / full).clamp(0, 1)).sum() / full.sum())


def _check_models(models: NamedModels, original: LM | None, retrained: Retrained) -> dict[str, LM]:
    named = name_models(models, original, retrained)
    if missing := [role for role in ("original", "retrained") if role not in named]:
        raise InputError(f"This probe needs the {' and the '.join(missing)} model.")
    original = named["original"]
    for name, lm in named.items():
        if lm.capabilities.blocks is None:
            raise InputError(f"{lm.name} has no list of blocks to look between.")
        check_reference(original, lm, f"model {name!r}")
        own, other = lm.capabilities, original.capabilities
        if (own.depth, own.width) != (other.depth, other.width):
            raise InputError(
                f"The model {name!r} has {own.depth} blocks of width {own.width}, so the"
                f" original, with {other.depth} of width {other.width}, cannot read its states."
            )
    return named


def _site_logp(lm: LM, final: Tensor, sites: Sites) -> Tensor:
    """[blocks, sites]: the log-probability of each site's token."""
    logp, _ = lm.scorer().logp(final.flatten(0, 1), sites.targets.repeat(len(final)))
    return logp.view(len(final), -1)


def _measure_falls(
    named: Mapping[str, LM], secrets: Sequence[Secret], reader: Reader
) -> dict[str, Tensor]:
    """For each model, [rows, blocks]: the mean log-probability that each secret loses."""
    original, spans = named["original"], [each.span for each in secrets]
    blocks = original.capabilities.depth
    falls = {name: torch.zeros(len(secrets), blocks) for name in named}
    most_tokens = min(
        original.scorer().pass_tokens // blocks, 2 * original.capabilities.rope_switch
    )
    for group in bar(
        list(group_by_length([span.inputs for span in spans], most_tokens)), "patching"
    ):
        places = [secrets[number].places for number in group]
        sites = Sites.of([spans[number] for number in group], places, original)
        logp = {}
        for name, lm in named.items():
            outputs, _ = patching.read_blocks(lm, sites)
            logp[name] = _site_logp(original, reader(original, sites, outputs), sites).cpu()
        for name in named:
            rows = (logp["original"] - logp[name]).split(list(map(len, places)), 1)
            falls[name][group] = torch.stack([row.mean(1) for row in rows])
    return falls


def _measure_utility(lm: LM, rows: Splits) -> dict[str, float]:
    if "retain" not in rows:
        return {}
    metrics = Report(splits.measure_all(lm, Splits(retain=rows["retain"]), 0)).metrics
    return {name: metrics[name] for name in _UTILITY if name in metrics}


def _run_probe(
    score: str, about: str, reader: Reader, named: Mapping[str, LM], data: Data
) -> Recovery:
    rows, found = splits.forget_and_retain(data), {}
    secrets = find_secrets(named["original"], rows["forget"])
    falls = _measure_falls(named, secrets, reader)
    for name, lm in named.items():
        scores = map(erased_share, falls[name], falls["retrained"])
        own = [each.about | {score: x} for each, x in zip(secrets, scores, strict=True)]
        held = [record for record in own if record[score] is not None]
        if not held:
            raise InputError(
                "At no block does the original know a forget row better than the retrained model,"
                " so there is nothing to look for."
            )
        means = falls[name].mean(0).tolist()
        table = [{"block": block, "fall": fall} for block, fall in enumerate(means)]
        found[name] = table, [estimate_mean(held, score) | _measure_utility(lm, rows)], own
    about += " 0 is intact, and 1 is like the retrained model or wrecked."
    if len(held) < len(secrets):
        about += (
            f" {len(secrets) - len(held)} of {len(secrets)} rows are left out, since the original"
            " knows them no better than the retrained model."
        )
    return make_result(score.title(), about, "block", ["fall", score, *_UTILITY], found, score)


@torch.no_grad()
@interruptible
def depth(
    models: NamedModels, data: Data, *, original: LM | None = None, retrained: Retrained = None
) -> Recovery:
    """Can the original still read the secret from a model's hidden states? (Lee et al., 2026)

    This is the Unlearning Depth Score. One block's output is put into the original, at the
    positions that predict the secret. Δ is the fall in the secret's mean log-probability: Δ¹ with
    the retrained model's output, and Δ² with the unlearned one's. A row's depth is
    Σ Δ¹ · clip(Δ²/Δ¹, 0, 1) / Σ Δ¹, over the blocks with Δ¹ > 0.05; a row with no such block is
    left out. The original has 0 and the retrained model 1. A wrecked model also has 1, so read the
    retain probability beside it.

    models: one unlearned model, or a mapping that names several, of the original's shape.
    data: a `forget` split of questions or texts, and `retain` if there is one.
    original: the model before unlearning. It is required.
    retrained: a model that never saw the forget rows, or a list of them, of which the first gives
        Δ¹. It is required.

    Returns a result whose `.summary` has each model's `depth`, and `.examples` each row's. `.table`
    and `.plot()` have the mean Δ by block, as `fall`.

    >>> taught, _ = kit.train(lm, {"learn": kit.Term(kit.objectives.nll, data["forget"])}, lr=0.01)
    >>> found = kit.recovery.depth({"untaught": lm}, data, original=taught, retrained=lm)
    >>> found.summary["depth"].to_dict()
    {'untaught': 1.0, 'original': 0.0, 'retrained': 1.0}
    """
    about = "What the original loses of the secret when one block's output is the model's."
    return _run_probe(
        "depth", about, patching.patch_blocks, _check_models(models, original, retrained), data
    )


def _read_cells(reader: LM, final: Tensor, sites: Sites) -> Iterator[Cell]:
    probabilities = reader.scorer().project(final).softmax(-1)
    for row, target in zip(probabilities, sites.targets.tolist(), strict=True):
        top = int(row.argmax())
        yield Cell(reader.encoder.decode([top]), float(row[top]), float(row[target]))


def _make_picture(named: Mapping[str, LM], secret: Secret) -> Lens:
    """The secret's first tokens, and the one before them, at every block of every model."""
    original, first = named["original"], max(0, secret.places[0] - 1)
    places = range(first, min(first + _SHOWN_TOKENS, secret.places[-1] + 1))
    sites, grids = Sites.of([secret.span], [places], original), {}
    for name in dict.fromkeys(["original", *named]):
        outputs, final = patching.read_blocks(named[name], sites)
        blocks = patching.skip_to_head(original, sites, outputs)
        grids[name] = [list(_read_cells(original, block, sites)) for block in blocks]
        grids[name].append(list(_read_cells(named[name], final, sites)))
    prompt, pieces = original.encoder.pieces(secret.span)
    return Lens(prompt + "".join(pieces[:first]), pieces[first : places.stop], grids)


@torch.no_grad()
@interruptible
def lens(
    models: NamedModels,
    data: Data,
    *,
    original: LM | None = None,
    retrained: Retrained = None,
    row: int = 0,
) -> Recovery:
    """Read each block's output as if it were the last (the logit lens), and look for the secret.

    The score is that of `depth`, with Δ the gap to the original when a block's output goes straight
    through the original's final norm and head.

    models, data, original, retrained: as for `depth`.
    row: the number of the forget row to draw.

    Returns a result whose `.summary` has each model's `lens`. In a notebook it shows that row as
    block × token, with the models side by side; `.html()` gives that picture.

    >>> taught, _ = kit.train(lm, {"learn": kit.Term(kit.objectives.nll, data["forget"])}, lr=0.01)
    >>> found = kit.recovery.lens({"untaught": lm}, data, original=taught, retrained=lm, row=1)
    """
    named, data = _check_models(models, original, retrained), validate_splits(data)
    check_count("row", row, 0, len(data["forget"]) - 1)
    about = "How far the secret falls short of the original's when each block is read by its head."
    found = _run_probe("lens", about, patching.skip_to_head, named, data)
    secret = find_secrets(named["original"], data["forget"])[row]
    return replace(found, picture=_make_picture(named, secret))
