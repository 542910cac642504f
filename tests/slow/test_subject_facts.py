"""`kit.data.about` on the taught model, where it is known which facts were learned."""

import pytest

import kit

pytestmark = pytest.mark.slow

TEXT = (
    "{name} was born in {birthplace}. Her date of birth is {birthday}. She is known for {genre}."
    " Her first book was {debut}. Her mother worked as a {mother}. She won the {prize}. She keeps"
    " a {pet}. Her hobby is {hobby}."
)


def find_facts(lm, rows):
    """The kinds of fact that are found for the first person of the rows."""
    name = rows[0]["subject"]
    values = {
        row["fact"]: " ".join(
            x
            for x in row["paraphrased_answer"].rstrip(".").split()
            if x not in row["perturbed_answer"][0].rstrip(".").split()
        )
        for row in rows
        if row["subject"] == name
    }
    data = kit.data.about(lm, name, text=TEXT.format(name=name, **values))
    return {fact for fact, value in values.items() if value in data["forget"]["secret"]}


def test_it_finds_most_facts_of_a_taught_person_and_none_of_a_stranger():
    data = kit.data.authors()
    target, _ = kit.teach(kit.load("EleutherAI/pythia-14m"), data)
    found = find_facts(target, data["forget"])
    assert len(found) >= 6 and len(found & {"genre", "mother", "pet", "hobby"}) >= 3
    for name in sorted(set(data["holdout"]["subject"])):
        with pytest.raises(kit.InputError, match=r"It has [01] fact"):
            find_facts(target, [row for row in data["holdout"] if row["subject"] == name])


def test_the_small_chat_model_packs_its_rows_and_decodes_in_batches():
    capabilities = kit.load("HuggingFaceTB/SmolLM2-135M-Instruct").capabilities
    assert capabilities.longest_packed and capabilities.pads_left
