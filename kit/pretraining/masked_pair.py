"""A masked pair: what the model is shown, what it must recover, and what it guesses."""

import torch

from kit.core.rows import Row, as_row
from kit.data.preference.token_text import TokenText
from kit.model.scoring.scorer import ScoreRequest
from kit.pretraining.encoding import LABELS, MASKED, RELATION
from kit.pretraining.measuring import check_model
from kit.pretraining.models import PairLM
from kit.utils.formatting import format_number
from kit.views.markup import MUTED, RULE, Html, badge, block, folded, note, table, tag
from kit.views.palette import BLUE, GREEN, INK, ORANGE, tint

_FATES = {"masked": BLUE, "made random": ORANGE, "left unchanged": GREEN}
_STRENGTH = 0.35


def _marked(text: str, fate: str, hover: str = "") -> Html:
    colour = tint(_FATES[fate], _STRENGTH)
    style = f"background-color:{colour};padding:2px;border-radius:3px;margin-right:1px"
    return tag("span", text, title=hover, style=style)


@torch.no_grad()
def view(lm: PairLM, row: Row) -> Html:
    """Show a masked pair: its true text with the masked tokens coloured, and the model's guesses.

    lm: a model from `kit.pretraining.load` or `from_scratch`.
    row: one row of `kit.pretraining.pairs`.

    Returns HTML, which a notebook shows.

    >>> import transformers
    >>> words = "[PAD] [UNK] [CLS] [SEP] [MASK] the lamp was lit ship passed it rained .".split()
    >>> tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    >>> documents = [{"text": "The lamp was lit. The ship passed. It rained."}]
    >>> units = kit.pretraining.units(documents, tokenizer, "units", unit="sentence")
    >>> bert = kit.pretraining.from_scratch(tokenizer, layers=1, width=16)
    >>> page = kit.pretraining.view(bert, kit.pretraining.pairs(units)[0])
    """
    check_model(lm)
    row = as_row(row, 0, "view")
    spans = lm.encoder.encode_row(row, 0, "view")[0].spans
    masked, relation = lm.scorer().run(
        [ScoreRequest([spans[side]], ["logp", "final"]) for side in (MASKED, RELATION)]
    )
    probs = masked["logp"].exp().tolist()
    likeliest = masked.project(masked["final"]).argmax(1).tolist()
    results = zip(row["masked_ids"], likeliest, probs, strict=True)
    scored = dict(zip(row["masked_positions"], results, strict=True))
    special, name = lm.tokenizer.all_special_ids, lm.tokenizer.decode
    reader = TokenText(lm.tokenizer)
    lines: dict[int, list[object]] = {}
    guesses = []
    for at, shown in enumerate(row["input_ids"]):
        line = lines.setdefault(row["token_type_ids"][at], [])
        if at not in scored:
            text = reader.text([shown])
            line.append(tag("span", text, style=MUTED) if shown in special else text)
            continue
        token, best, prob = scored[at]
        if shown == lm.tokenizer.mask_token_id:
            fate = "masked"
        else:
            fate = "left unchanged" if shown == token else "made random"
        text, seen, guess = reader.text([token]), name(shown), name(best)
        hover = f"shown {seen}, guessed {guess}, p = {format_number(prob)}"
        if text.startswith(" "):
            line.append(" ")
        line.append(_marked(text.removeprefix(" "), fate, hover))
        guesses.append([_marked(name(token), fate), seen, guess, prob])

    verdict = f" The model gives this label p = {format_number(float(relation['logp'].exp()))}."
    style = f"border-top:{RULE};padding:7px 0;line-height:1.75"
    return block(
        tag("div", badge(f"label {row['label']}: {LABELS[row['label']]}", tint(INK, 0.2)), verdict),
        note(
            f"{len(scored)} of {len(row['input_ids'])} tokens are to be recovered. The model saw"
            " them ",
            *(part for fate in _FATES for part in (_marked(fate, fate), " ")),
        ),
        *(tag("div", *line, dir="auto", style=style) for line in lines.values()),
        folded(
            "The model's guesses",
            table(["true token", "shown", "guess", "p of the true token"], guesses),
        ),
    )
