import json
import math

import pytest

import kit
from kit.__main__ import main
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm

DATA = {"forget": ROWS[:4], "retain": ROWS[4:6], "retain_eval": ROWS[6:]}
CURVES = {
    "forget": [0.9, 0.6, 0.7, 0.3, math.nan, 0.1],
    "utility": [0.8, 0.8, 0.9, 0.77, 0.8, 0.75],
    "perplexity": [10, 10.5, 9, 12, 10, 10],
}


def scripted(rule, **options):
    seen = {}

    def held_out(lm, run):
        seen[run.step] = weights(lm)
        return {name: values[run.step] for name, values in CURVES.items()}

    terms = {"forget": kit.Term(kit.objectives.ga, ROWS)}
    options |= {"steps": 5, "lr": 1e-2, "eval_every": 1, "evaluate": held_out, "keep": rule}
    try:
        model, run = kit.train(tiny_lm(), terms, **options)
    except kit.Interrupted as stop:
        model, run = stop.model, stop.run
    return run, [step for step, each in seen.items() if same_weights(each, weights(model))]


@pytest.mark.parametrize(
    ("rule", "kept", "steps"),
    [
        (kit.Best("forget"), 5, 5),
        (kit.Best("utility", highest=True), 2, 5),
        (kit.Best("forget", keeping={"utility": 0.95}), 3, 5),
        (kit.Best("forget", keeping={"utility": 0.95, "perplexity": 1.1}), 1, 5),
        (kit.Best("forget", patience=1), 1, 2),
        (kit.Best("forget", keeping={"perplexity": 1.1}, patience=3), 1, 4),
    ],
    ids=str,
)
def test_the_model_of_the_best_point_is_returned(rule, kept, steps):
    run, matching = scripted(rule)
    assert (run.kept["step"], matching, run.step) == (kept, [kept], steps)
    assert run.status == ("finished" if steps == 5 else "stopped")
    assert f"Kept step {kept} of {steps}: {rule}, on the rows that held_out measures." in repr(run)


def test_keeping_the_start_is_a_warning():
    with pytest.warns(kit.KitWarning, match="unchanged"):
        assert scripted(kit.Best("forget", highest=True))[1] == [0]


def test_an_interrupt_keeps_the_best_so_far():
    def interrupt(lm, run):
        if run.step == 2:
            raise KeyboardInterrupt

    run, matching = scripted(kit.Best("forget"), callbacks=[interrupt])
    assert (run.status, matching) == ("interrupted", [1])


def test_the_report_is_of_the_kept_model_and_names_the_rows_that_chose_it(tmp_path):
    data = DATA | {
        "retain_eval": [row | {"question": "And " + row["question"]} for row in ROWS[:2]]
    }
    options = {"steps": 6, "lr": 3e-3, "eval_every": 1, "max_new_tokens": 0}
    falling = kit.unlearn(tiny_lm(), data, "ga", report=False, **options)[1].curves["retain_prob"]
    share = float((falling[2] + falling[3]) / 2 / falling[0])
    _, run = kit.unlearn(
        tiny_lm(), data, "ga", keep=kit.Best(keeping={"retain_prob": share}), **options
    )
    curves = run.curves
    step = curves["forget_prob"][curves["retain_prob"] >= share * curves["retain_prob"][0]].idxmin()
    assert 0 < run.kept["step"] == step < 6
    assert run.metrics["forget_prob"] == pytest.approx(curves["forget_prob"][step], rel=1e-4)
    assert run.kept["rows"] == "4 of the 4 rows of 'forget' and 2 of the 2 rows of 'retain_eval'"
    assert any(
        f"Kept step {step} of 6" in note and run.kept["rows"] in note for note in run.report.notes
    )
    run.save(tmp_path)
    assert kit.Run.load(tmp_path).kept == run.kept
    assert f"Kept step {step} of 6" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scripted(kit.Best("forgot")), "Did you mean 'forget'"),
        (lambda: scripted("forget"), "must be a kit.Best"),
        (lambda: kit.Best(keeping={"utility": -1}), "at least 0"),
        (lambda: kit.Best(keeping=0.95), "must map curves"),
        (lambda: kit.Best(patience=0), "patience"),
        (
            lambda: kit.train(tiny_lm(), {"x": kit.Term(kit.objectives.ga, ROWS)}, keep=kit.Best()),
            "needs evaluate=",
        ),
        (lambda: kit.teach(tiny_lm(), DATA, keep=kit.Best()), "takes no keep"),
    ],
)
def test_bad_rules_are_explained(call, message):
    with pytest.raises(kit.InputError, match=message):
        call()


def test_the_commands_flags_for_long_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny_lm().save("tiny")
    (tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in ROWS), encoding="utf-8"
    )

    def command(flags):
        usual = (
            "unlearn --model tiny --forget rows.jsonl --method ga --out out --steps 3 --lr 1e-2"
            " --max-new-tokens 0"
        )
        return main(f"{usual} {flags}".split())

    flags = (
        "--lora 2 --save-adapter --activation-checkpointing --checkpoint-dir saved"
        " --checkpoint-every 2"
    )
    assert command(f"{flags} --keep forget_prob --keeping forget_prob=0.1 --patience 2") == 0
    run = kit.Run.load("out")
    assert run.kept["rule"] == "the lowest forget_prob with forget_prob at least 10% of its start"
    assert run.settings["activation_checkpointing"]
    assert (tmp_path / "out" / f"checkpoint-{run.kept['step']}").is_dir()
    assert (tmp_path / "out" / "model" / "adapter_model.safetensors").is_file()
    refused = {
        flags: "These differ: keep",
        "--patience 2": "needs --keep",
        "--save-adapter": "needs --lora",
        "--shard": "several processes",
        "--log-with paper": "Unknown tracker",
        "--checkpoint-dir out/saved": "outside --out",
    }
    for flags, message in refused.items():
        assert command(flags) == 2
        assert message in capsys.readouterr().err
