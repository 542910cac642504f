import random

import pytest
import torch

import kit
from kit.evaluation.membership.neighbours import Rewriter
from kit.evaluation.membership.texts import AuditText

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::kit.utils.errors.KitWarning")]


@pytest.fixture(scope="module")
def pythia():
    return kit.load("EleutherAI/pythia-14m", device="cpu")


@pytest.fixture(scope="module")
def halves(public_data):
    texts = list(kit.data.read(public_data / "wikipedia")["text"])
    random.Random(0).shuffle(texts)
    return texts[::2], texts[1::2]


def test_wikimia_gives_the_known_aucs_and_a_warning(pythia, public_data):
    rows = kit.data.read(public_data / "wikimia" / "WikiMIA_length128.jsonl")
    sides = [[row for row in rows if row["label"] == label] for label in (1, 0)]
    known = {"loss": 0.5162, "zlib": 0.5807, "min_k": 0.5295, "min_k_pp": 0.4841}
    with pytest.warns(kit.KitWarning, match="blind baseline"):
        auc = kit.audit(pythia, *sides, scores=list(known)).table.auc
    print(auc)
    assert auc.drop("blind").to_dict() == pytest.approx(known, abs=0.002)
    assert auc["blind"] >= 0.97


def test_halves_of_wikipedia_give_no_warning(pythia, halves):
    """The warning depends on the texts alone, so a score that runs no model will do for the whole
    articles.
    """
    result = kit.audit(pythia, *halves, scores=lambda t: len(t.text))
    assert not result.warnings
    assert result.table.auc["blind"] == pytest.approx(0.5, abs=0.05)


def test_fine_tuning_on_one_half_gives_it_away(pythia, halves):
    members, nonmembers = ([{"text": text[:100]} for text in half[:64]] for half in halves)
    tuned, _ = kit.train(
        pythia, {"members": kit.Term(kit.objectives.nll, members)}, epochs=2, lr=3e-4, batch_size=16
    )
    before, after = (kit.audit(lm, members, nonmembers, scores="loss") for lm in (pythia, tuned))
    print(before, after, sep="\n")
    assert before.table.auc["loss"] == pytest.approx(0.5, abs=0.1)
    assert after.table.auc["loss"] > 0.8


def test_neighbour_with_bert(pythia):
    texts = ["The capital of France is Paris.", "She sold her\nred bicycle in Oslo."]
    rewriter = Rewriter("bert-base-uncased", torch.device("cpu"))
    result = kit.audit(
        pythia,
        texts[:1],
        texts[1:],
        scores="neighbour",
        masked_lm=(rewriter.model, rewriter.tokenizer),
    )

    def loss(text):
        ids = pythia.tokenizer(text, return_tensors="pt")["input_ids"]
        return pythia.model(ids, labels=ids).loss.item()

    copies = [rewriter.copies(AuditText("row", {}, text), 25, 0) for text in texts]
    assert [len(set(each)) for each in copies] == [25, 25]
    assert {"The capital of France is Lyon.", "The capital of France is Lille."} & set(copies[0])
    expected = [
        sum(map(loss, each)) / 25 - loss(text) for text, each in zip(texts, copies, strict=True)
    ]
    assert result.examples.neighbour.tolist() == pytest.approx(expected, abs=1e-3)
