"""With no network, a cached model loads and a missing one fails with advice, and neither waits on
retries.
"""

import socket

import huggingface_hub
import pytest
from huggingface_hub import constants

import kit
from kit.utils.hub import hub_is_unreachable
from tests.tiny import tiny_lm

COMMIT = "0" * 40


@pytest.fixture(params=["offline mode", "closed port"])
def attempts(request, tmp_path, monkeypatch):
    """The requests made, with a cache that holds `someone/tiny` and a hub on a port where nothing
    listens.
    """
    repo = tmp_path / "models--someone--tiny"
    tiny_lm().save(repo / "snapshots" / COMMIT)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(COMMIT, encoding="utf-8")
    session, made = type(huggingface_hub.get_session()), []
    send = session.send

    def counted(self, sent, **options):
        made.append(str(sent.url))
        if not made[-1].startswith(endpoint):
            pytest.fail(f"{made[-1]} is not at HF_ENDPOINT")
        return send(self, sent, **options)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 3)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline mode")
        monkeypatch.setattr(session, "send", counted)
        yield made


def test_a_cached_model_loads_after_one_attempt(attempts):
    assert kit.load("someone/tiny").fingerprint() == tiny_lm().fingerprint()
    assert kit.rewards.load("someone/tiny").name == "someone/tiny"
    assert len(attempts) == 2


def test_a_missing_model_gets_advice_after_one_attempt(attempts):
    with pytest.raises(kit.InputError, match=r"hub is out of reach.*hf download someone/else"):
        kit.load("someone/else")
    assert len(attempts) == 1


def test_a_folder_or_a_bad_name_asks_nobody(attempts, tmp_path):
    assert not hub_is_unreachable(tmp_path) and not hub_is_unreachable("no/such/folder")
    assert attempts == []


def test_a_hub_that_answers_is_used_whatever_it_says(monkeypatch):
    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", lambda *_, **__: "404")
    assert not hub_is_unreachable("someone/else")


def test_a_reward_model_is_not_loaded_as_a_language_model(tmp_path):
    tiny_lm().save(tmp_path / "lm")
    kit.rewards.load(tmp_path / "lm").save(tmp_path / "reward")
    with pytest.raises(
        kit.InputError, match=r"does not fit a LlamaForCausalLM.*kit\.rewards\.load"
    ):
        kit.load(tmp_path / "reward")
