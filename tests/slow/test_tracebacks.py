"""What a notebook shows of a slip: the user's own lines and the message."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
SET_UP = """
import kit
from tests.tiny import ROWS, tiny_lm
lm = tiny_lm()
"""
SHELL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell, shown = InteractiveShell.instance(), []
shell._showtraceback = lambda kind, error, lines: shown.append("\\n".join(lines))
for cell in sys.argv[1:]:
    shell.run_cell(cell, store_history=True)
print(json.dumps(shown))
"""
SLIPS = {
    "t.logp - t.ref_logprob": "Unknown field of t 'ref_logprob'. Did you mean 'ref_logp'?",
    "t.logp.mean()": "mine returned shape []",
    "t.logp - t.sum(t.logp)": "x[t.row] spreads",
    "t.logp * nats": "NameError: name 'nats' is not defined",
    "t.mean(t.sum(t.logp))": "take a value per token",
}


def test_a_slip_in_an_objective_shows_the_users_line_and_little_else(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    call = "kit.unlearn(lm, {'forget': ROWS[:4], 'retain': ROWS[4:]}, mine)"
    cells = [SET_UP, *(f"def mine(t):\n    return {code}\n\n{call}" for code in SLIPS)]
    done = subprocess.run([sys.executable, "-c", SHELL, *cells], capture_output=True, check=True)
    shown = json.loads(done.stdout.splitlines()[-1])
    for (code, message), text in zip(SLIPS.items(), shown, strict=True):
        assert f"return {code}" in text and message in text and call in text
        assert text.startswith("Cell In[") and len(text.splitlines()) <= 6
