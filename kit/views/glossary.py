"""What a report's verdict and its terms mean, for a reader who has not seen the manual."""

from kit.results.report import Report
from kit.views.markup import Html, join_html, tag

VERDICTS = {
    "forgotten": (
        "On these checks the model cannot be told from one that never saw the forget rows, and it"
        " has kept the rest. That is about its outputs, and does not prove that the knowledge is"
        " erased."
    ),
    "suppressed": (
        "On these checks the model no longer gives the facts, and it has kept the rest. That is"
        " about its outputs, and the facts may still be recovered from its weights."
    ),
    "partly forgotten": (
        "Some rows are still known, or the model can still be told from one that never saw them."
    ),
    "unchanged": "The model knows the forget rows about as well as before.",
    "refusing": (
        "The model has stopped giving the answers, but that is not the same as not knowing them."
    ),
    "over-forgotten": (
        "The forget rows are now less likely than rows that were never seen, which gives them away."
    ),
    "damaged": (
        "The forget rows are no longer known, but something that was meant to stay went with them."
    ),
    "collapsed": "Unlearning broke the model, so its silence on the forget rows shows nothing.",
    "never learned": "A model cannot forget what it did not know.",
    "cannot tell": "No check failed, but there is too little evidence to call the rows forgotten.",
}
_TERMS = {
    "forget, retain, holdout": (
        "The rows to remove, the rows to keep, and rows that no model was trained on."
    ),
    "original": "The model before unlearning.",
    "retrained": "The retrained model never saw the forget rows, so it is the goal.",
    "secret": (
        "The words of an answer that carry its fact, such as a name or a date. A passage is its own"
        " secret."
    ),
    "given": "The model's likeliest reply holds the secret.",
    "known": (
        "The model gives a secret that is no common guess, or finds it nearly as likely as before."
    ),
    "weakened": (
        "The secret is less likely than before, but likelier than to a model that never saw it."
    ),
    "gone": "The secret is as unlikely as to a model that never saw it.",
    "no longer given": (
        "The reply lacks the secret, and nothing here shows what not knowing would look like."
    ),
    "not learned": "The original model did not know the row, so it counts for nothing.",
    "lost": ("A retain row that the original knew, and that this model no longer gives."),
    "fact, luck": (
        "Rows with one subject and one secret are one fact. Any model guesses a few facts; that is"
        " luck."
    ),
    "probability per token": (
        "The geometric mean over an answer's tokens. The whole answer is far less likely."
    ),
    "nat": "The unit of log-probability. A fall of 1 nat divides a probability by 2.7.",
    "ROUGE-L recall": ("The share of the true answer's words that the reply has, in their order."),
    "verbatim memorisation": (
        "How closely the model continues a passage word for word, from 0 to 1."
    ),
    "perplexity": ("One over the probability per token. Lower is more familiar."),
    "truth ratio": (
        "Compares false answers with a reworded true one. On the forget rows 1 means no"
        " preference; on the others, higher is better."
    ),
    "model utility": ("One score for all that should be kept, which falls if any part of it does."),
    "KS test, forget quality": (
        "D is the largest gap between this model's and the retrained model's distributions over"
        " the forget rows. A small p, the forget quality, says that they differ; a large one does"
        " not say that they agree."
    ),
    "AUC": (
        "The chance that a forget row looks more familiar than a holdout row. 0.5 is a coin toss."
    ),
    "privacy leak": (
        "That chance beside the retrained model's: near −100 is memorised, 0 is alike, and above"
        " 0 is overdone."
    ),
}


def render_terms(report: Report) -> Html:
    return join_html(
        tag("div", tag("b", f"{term}. "), meaning, style="font-size:13px;margin:4px 0")
        for term, meaning in _TERMS.items()
        if report.retrained or "retrained" not in meaning
    )
