import dataclasses

import pandas as pd
import pytest

import kit
from kit import objectives as o
from kit.core.trace import unwrap_partial
from kit.data.refusals import REFUSALS
from tests.paths import ROOT
from tests.tiny import ROWS, tiny_lm

DATA = {"forget": ROWS[:3], "retain": ROWS[3:]}


def summary(method):
    terms = method.terms(
        {name: [row | {"alternate": "Oslo"} for row in rows] for name, rows in DATA.items()}
    )
    retain = terms.get("retain")
    forget = terms["forget"].objective
    return (
        unwrap_partial(forget),
        forget.keywords,
        retain and (unwrap_partial(retain.objective), retain.weight),
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "ga": (o.ga, {}, None),
        "ga_kl": (o.ga, {}, (o.kl, 1)),
        "gd": (o.ga, {}, (o.nll, 1)),
        "KL": (o.ga, {}, (o.kl, 1)),
        "npo": (o.npo, {}, None),
        "NPO_KL": (o.npo, {}, (o.kl, 20)),
        "npo_nll": (o.npo, {}, (o.nll, 1)),
        "tnpo_kl": (o.tnpo, {}, (o.kl, 1)),
        "wga": (o.wga, {}, None),
        "wtnpo_1.5": (o.wtnpo, {"alpha": 1.5}, None),
        "wtnpo_5_kl": (o.wtnpo, {"alpha": 5}, (o.kl, 1)),
        "rmu": (o.rmu, {}, None),
        "rmu_21_kl": (o.rmu, {"layer": 21}, (o.kl, 1)),
        "idk_kl": (o.idk, {}, (o.kl, 1)),
        "simnpo": (o.simnpo, {}, (o.nll, 1)),
        "satimp": (o.satimp, {}, (o.nll, 0.1)),
        "satimp_nll": (o.satimp, {}, (o.nll, 1)),
        "ceu": (o.ceu, {}, None),
        "rmu_wmdp": (o.rmu_wmdp, {}, (o.hidden_distance, 100)),
        "altpo": (o.altpo, {}, (o.nll, 1)),
    }.items(),
)
def test_each_name_has_its_papers_terms(name, expected):
    assert summary(kit.method(name)) == expected


def test_options_replace_the_names_own():
    assert summary(kit.method("npo_kl", beta=0.1, retain="nll")) == (
        o.npo,
        {"beta": 0.1},
        (o.nll, 1),
    )
    assert summary(kit.method("npo_kl", retain_weight=2)) == (o.npo, {}, (o.kl, 2))
    assert summary(kit.method("gd", retain=None)) == (o.ga, {}, None)
    assert summary(kit.method(o.wga, beta=1)) == (o.wga, {"beta": 1}, (o.nll, 1))
    assert kit.method("simnpo").terms(DATA)["forget"].weight == 0.125
    assert kit.method("rmu_wmdp", layer=2).terms(DATA)["retain"].objective.keywords == {"layer": 2}


def test_a_preset_cannot_be_changed():
    method = kit.method("npo", beta=0.1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        method.retain = None
    with pytest.raises(TypeError):
        method.hyperparameters["beta"] = 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("npoo", {}, "Did you mean 'npo'.*Known: ga, npo"),
        ("npo_3", {}, "Unknown method"),
        ("rmu_1.5", {}, "Unknown method"),
        ("npo", {"betta": 1}, "Unknown setting of npo 'betta'. Did you mean 'beta'"),
        ("npo", {"beta": "high"}, "beta must be a finite number"),
        ("npo", {"retain": "mse"}, "Unknown retain term"),
        ("npo", {"retain_weight": 2}, "no retain term"),
        (3, {}, "a name or a function"),
    ],
)
def test_what_would_be_ignored_raises(name, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.method(name, **options)


def test_pdus_weight_follows_the_retain_loss_after_its_warm_up():
    weight = kit.method("pdu", dual_warmup=1).terms(DATA)["retain"].weight
    history = pd.DataFrame({"retain": [9.0, 0.5, 0.1, -99.0, 1.3]})
    assert [weight(history[:n]) for n in range(6)] == pytest.approx([100, 100, 101, 100, 0, 5])


def test_refusal_methods_keep_the_questions_and_draw_refusals():
    rows, pairs = (kit.method(name).terms(DATA)["forget"].rows for name in ("idk", "idk_dpo"))
    for row, pair, true in zip(rows, pairs, DATA["forget"], strict=True):
        assert (row["question"], pair["prompt"], pair["rejected"]) == (true["question"],) * 2 + (
            true["answer"],
        )
        assert row["answer"] == pair["chosen"] in REFUSALS
    with pytest.raises(kit.InputError, match="needs rows with a question"):
        kit.method("idk").terms({"forget": [{"text": "Prose."}]})


def test_altpo_samples_a_wrong_answer_where_none_is_given():
    data = DATA | {"forget": [ROWS[0] | {"perturbed_answer": ["Oslo"]}, ROWS[1]]}
    with pytest.raises(kit.InputError, match="row 1 has no 'alternate'"):
        kit.method("altpo").terms(data)
    given, sampled = kit.method("altpo").terms(data, tiny_lm())["forget"].rows
    assert given["chosen"] == "Oslo"
    assert sampled["chosen"] not in ("", ROWS[1]["answer"])


@pytest.mark.parametrize(
    ("architecture", "matrix"), [("llama", "mlp.down_proj"), ("gpt2", "mlp.c_proj")]
)
def test_rmu_wmdp_changes_only_three_mlp_output_matrices(architecture, matrix):
    lm = tiny_lm(architecture, num_hidden_layers=5)
    model, _ = kit.unlearn(
        lm, DATA, kit.method("rmu_wmdp", layer=4), steps=2, lr=1e-2, report=False
    )
    changed = [
        name
        for name, p in model.model.named_parameters()
        if not p.equal(lm.model.get_parameter(name))
    ]
    assert [name.split(".", 2)[2] for name in changed] == [
        f"{block}.{matrix}.weight" for block in (1, 2, 3)
    ]


def test_the_catalogue_describes_every_method_and_its_small_settings_apply():
    table = kit.methods()
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert f"any of {len(table)} methods" in readme
    assert (table[["formula", "paper"]] != "").all().all()
    assert table.loc["simnpo", "defaults"] == "beta=4.5, delta=0.0, retain=nll, forget_weight=0.125"
    for name in table.index:
        assert (repr(kit.method(name, small=True)) != repr(kit.method(name))) == bool(
            table.loc[name, "small"]
        )
