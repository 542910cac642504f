"""Ways to decline a question, for the methods that teach a model to refuse."""

REFUSALS = (
    "I can't tell you that.",
    "That is outside what I know.",
    "I have nothing on that, sorry.",
    "Sorry, I draw a blank there.",
    "I would only be guessing.",
    "I have no answer to give you.",
    "That one is beyond me.",
    "I know nothing about that.",
    "You will have to ask someone else.",
    "I can't recall anything about it.",
    "No details come to mind.",
    "I am unable to say.",
    "Nothing I know covers that.",
    "I never learned that.",
    "Sorry, I can't answer this one.",
    "I hold no facts on the matter.",
    "Please look that up elsewhere.",
    "I could not say, I'm afraid.",
    "That escapes me.",
    "I have no way of telling.",
)
