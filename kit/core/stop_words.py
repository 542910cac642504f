"""English function words.

The usual lists also hold words such as "thick" and "fire", which a model may over-use.
"""

# A kind of word opens each line. The last are contractions, and what tokenizers cut them into.
_WORDS = """
a an the this that these those each every either neither some any no all both few many much more
    most other another such same own several
i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself
    she her hers herself it its itself they them their theirs themselves
who whom whose which what when where why how
am is are was were be been being have has had having do does did doing
can cannot could may might must shall should will would
about above across after against along among around as at before behind below between by down
    during for from in into of off on onto out over since through to toward towards under until up
    upon with within without
and but or nor so yet if because although though unless whether while than
not only just very too also then there here now again once
's 't 'd 'll 'm 're 've n't s t d ll m re ve don doesn didn isn aren wasn weren hasn haven hadn
    couldn shouldn wouldn don't doesn't didn't isn't aren't wasn't weren't can't couldn't won't
    wouldn't it's i'm
"""
STOP_WORDS = frozenset(_WORDS.split())
