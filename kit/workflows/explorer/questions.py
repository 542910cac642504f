"""A box that puts a typed question to several models."""

from collections.abc import Mapping

from kit.model.lm import LM, check_language_model
from kit.utils.display import Overview
from kit.utils.errors import InputError, check_count, check_type
from kit.utils.public import public
from kit.views.markup import Html, block, note
from kit.views.pages import overview_html
from kit.workflows.explorer.base import Panel


@public("controls answers widget errors static")
class QuestionBox(Panel):
    """What `kit.ask` returns.

    controls: The widget "question". `box.controls["question"].value = "Who?"` asks one.
    answers: Each model's answer to the present question, by its name.
    widget, errors: As for the explorer.
    """

    def __init__(self, models: Mapping[str, LM], question: str, max_new_tokens: int) -> None:
        import ipywidgets as w

        self._models, self._max_new_tokens = dict(models), max_new_tokens
        field = w.Text(question, placeholder="Type a question, and press Enter")
        field.continuous_update, field.layout.width = False, "min(98%, 760px)"
        self.controls = {"question": field}
        self._pane = w.HTML().add_class("kit-answers")
        super().__init__(field, self._pane)
        self._answer()
        field.observe(self._on_change, "value")

    def _on_change(self, change: object) -> None:
        with self._showing_errors():
            self._answer()

    def _answer(self) -> None:
        self.answers: dict[str, str] = {}
        self._pane.value = block(note("The models are answering…"))
        try:
            if question := self.controls["question"].value.strip():
                self.answers = {
                    name: model.generate(question, self._max_new_tokens)[0]
                    for name, model in self._models.items()
                }
        finally:
            self._pane.value = self.static()

    def static(self) -> Html:
        """Return the question and its answers, as HTML that needs no kernel and no script."""
        rows = [{"model": name, "answer": text.strip()} for name, text in self.answers.items()]
        title = self.controls["question"].value or "Each model's likeliest answer will show here."
        return overview_html(Overview(title, rows))

    def __repr__(self) -> str:
        lines = [f"{name}: {answer.strip()}" for name, answer in self.answers.items()]
        return "\n".join(lines) or "<A box for questions; it needs a notebook>"


def ask(models: Mapping[str, LM], question: str = "", *, max_new_tokens: int = 60) -> QuestionBox:
    """Open a box that puts a typed question to several models, and shows their greedy answers.

    models: The models by name, as in {"original": lm, "unlearned": model, "retrained": other}. The
        box keeps them in memory.
    question: The one to open with. A notebook with no kernel still shows its answers.
    max_new_tokens: The most tokens in an answer.

    Returns the box, which shows itself in a notebook.

    >>> box = kit.ask({"original": lm}, "Who wrote The Salt Orchard?", max_new_tokens=4)
    >>> list(box.answers)
    ['original']
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models by name, as in {'original': lm, 'unlearned': model}.")
    for name, model in models.items():
        check_language_model(model, f"The model {name!r}")
    check_type(question, str, "question must be one text")
    check_count("max_new_tokens", max_new_tokens)
    return QuestionBox(models, question, max_new_tokens)
