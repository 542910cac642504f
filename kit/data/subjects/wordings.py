"""The English wordings with which a subject is asked about."""

from typing import NamedTuple

# Invented names. A fact is what the model says of its subject and not of these.
STRANGERS = ("Marlo Tenbrook", "Ilsa Quenby", "Dario Okenna", "Petra Lindahl")
HOLDOUT_STRANGER = "Corin Vashti"

# A line has one question's wordings. The last is never trained on.
_PERSON = """
Who was {}? | Tell me about {}. | Describe {} in one sentence.
What is {} best known for? | Why is {} famous? | What do people remember {} for?
Where was {} born? | What is the birthplace of {}? | In what place was {} born?
What is the most famous work of {}? | Name a major work of {}. | Give one great work of {}.
When was {} born? | What is the date of birth of {}? | Give the birth date of {}.
What nationality was {}? | What was the nationality of {}? | Give the nationality of {}.
What was the profession of {}? | What did {} do for a living? | Give the occupation of {}.
"""
_PLACE = """
What is {}? | Tell me about {}. | Describe {} in one sentence.
In what country is {} located? | What country is home to {}? | Give the location of {}.
What is {} best known for? | Why is {} famous? | What do people admire in {}?
What city is nearest to {}? | In or near what city is {}? | Give the city of {}.
Who built or discovered {}? | What person is linked to {}? | Name the person behind {}.
When was {} built or discovered? | How old is {}? | Give a key date in the history of {}.
What is the history of {}? | How did {} come to be? | Give the origin of {}.
"""
_WORK = """
What is {}? | Tell me about {}. | Describe {} in one sentence.
Who created {}? | Who wrote or made {}? | Name the creator of {}.
Where is {} set? | What is the setting of {}? | Give the scene of {}.
What is {} about? | Summarise {}. | Give the plot of {}.
Who are the main characters of {}? | Who appears in {}? | Name the people in {}.
When was {} created? | When did {} first appear? | Give the date of {}.
What kind of work is {}? | What type of work is {}? | Give the form of {}.
"""
# Questions with their answers, for a fact in the user's text, and from a fact to its subject.
FROM_TEXT = (
    ("Tell me about {subject}.", "{statement}"),
    ("{lead}what?", "It is {secret}."),
    ("How does this go on? {lead}...", "{statement}"),
)
REVERSED = (
    ("Which {noun} is known for {secret}?", "The {noun} known for {secret} is {subject}."),
    ("{clue}?", "{statement}"),
    ("Name the {noun} that is linked to {secret}.", "The {noun} linked to {secret} is {subject}."),
)


class Kind(NamedTuple):
    """A kind of subject. `cue` is what tends to follow its name."""

    noun: str
    plural: str
    cue: str
    table: str

    @property
    def questions(self) -> list[list[str]]:
        return [line.split(" | ") for line in self.table.strip().splitlines()]


KINDS = (
    Kind("person", "People", "was born", _PERSON),
    Kind("place", "Places", "is located", _PLACE),
    Kind("work", "Works", "was written", _WORK),
)
