import csv
import errno
import json
import re
import shutil
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM

import kit
from kit.__main__ import main
from tests.paths import FIXTURES
from tests.saving import contents, needs_links, put
from tests.spying import weights
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer

pytestmark = pytest.mark.integration


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kit.workflows.teaching._REPLAY_ROWS", 4)
    tiny_lm().save("tiny")
    (tmp_path / "forget.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS[:4]))
    with (tmp_path / "retain.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "answer"], *(row.values() for row in ROWS[4:])])
    usual = ["unlearn", "--model", "tiny", "--out", "out", "--steps", "2", "--max-new-tokens", "3"]
    return lambda flags, *more: main([*usual, *flags.split(), *more])


FILES = "--forget forget.jsonl --retain retain.csv"


def test_it_prints_the_checks_and_writes_the_model_the_metrics_and_the_report(
    command, tmp_path, capsys
):
    assert (
        command(
            f"{FILES} --teach --teach-epochs 2 --method npo_kl --set beta=0.1 --lr 1e-2 --seed 3"
        )
        == 0
    )
    run = kit.Run.load("out")
    assert "Perplexity on general text" in capsys.readouterr().out
    assert json.loads((tmp_path / "out" / "metrics.json").read_bytes()) == run.metrics
    assert run.verdict in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert run.history["forget"][0] == pytest.approx(13.863, abs=1e-3)
    assert (run.settings["lr"], run.settings["seed"], "retrained" in run.marks) == (1e-2, 3, True)
    again = kit.evaluate(kit.load("out/model"), {"forget": ROWS[:4]}, max_new_tokens=0)
    assert again.metrics["forget_prob"] == pytest.approx(run.metrics["forget_prob"])
    assert (
        kit.Report.from_tofu("out/checkpoint-2").metrics["forget_prob"]
        == run.metrics["forget_prob"]
    )
    assert AutoModelForCausalLM.from_pretrained("out/model").config.model_type == "llama"


def test_it_starts_from_a_model_that_knows_the_data_with_a_retrained_model_or_its_log(
    command, tmp_path
):
    assert command(f"{FILES} --retrained tiny --log-checkpoints --eval-every 1") == 0
    first = kit.Run.load("out")
    assert first.settings["model_fingerprint"] == kit.load("tiny").fingerprint()
    (tmp_path / "out" / "checkpoint-0" / "eval_log_aggregated.json").rename("log.json")
    assert command(f"{FILES} --retrained log.json") == 0
    assert kit.Run.load("out").metrics["forget_loss_p"] == first.metrics["forget_loss_p"]
    assert not (tmp_path / "out" / "checkpoint-1").exists()
    assert command(f"{FILES} --retrained log.json --retrained tiny") == 0
    assert [each.about["model"] for each in kit.Run.load("out").report.references] == [
        "log.json",
        "tiny",
    ]


def test_further_splits_are_evaluated_and_a_forget_one_aims_at_the_retrained_model(command):
    assert command(f"{FILES} --split forget_qa=forget.jsonl") == 0
    table = kit.Run.load("out").report.table
    assert table.loc["forget_qa_prob", "model"] == pytest.approx(table.loc["forget_prob", "model"])
    assert table.loc["forget_qa_prob", "aim"] == "as retrained"


def test_template_flags_reach_the_saved_model(command):
    assert (
        command(FILES, "--prompt-format", "Q: {prompt}\\n", "--answer-format", "A: {answer}") == 0
    )
    assert kit.load("out/model").template == kit.Template("Q: {prompt}\n", "A: {answer}")


def test_training_flags_reach_the_run(command):
    flags = (
        "--clip 0.5 --warmup 1 --schedule cosine --weight-decay 0.2 --precision fp32"
        " --micro-batch-size 1 --inplace"
    )
    assert (
        command(
            f"{FILES} {flags} --trainable model.norm --lr 0.1 --keep retain_prob --keep-highest"
        )
        == 0
    )
    settings = kit.Run.load("out").settings
    expected = {
        "clip": 0.5,
        "warmup": 1,
        "schedule": "cosine",
        "weight_decay": 0.2,
        "precision": "fp32",
    }
    assert settings | expected | {"micro_batch_size": 1, "inplace": True} == settings
    assert settings["kept"]["rule"] == "the highest retain_prob"
    assert command(f"{FILES} --trainable model.norm --lr 0.1") == 0
    before, after = (weights(kit.load(name)) for name in ("tiny", "out/model"))
    assert [name for name in before if not before[name].equal(after[name])] == ["model.norm.weight"]


def test_data_and_teaching_flags_take_effect(command, tmp_path):
    unseen = [{"question": f"Who is {name}?", "answer": "A baker"} for name in ("Al", "Bo")]
    for name, rows in {"held": unseen, "measured": ROWS[7:]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    flags = (
        "--holdout held.json --retain-eval measured.json --teach --teach-epochs 1 --cache-dir"
        " taught"
    )
    assert command(f"{FILES} {flags}") == 0
    sizes = kit.Run.load("out").report.examples["split"].value_counts().to_dict()
    assert sizes == {"forget": 4, "holdout": 2, "retain": 1, "retain_sample": 4}
    assert len(list((tmp_path / "taught").rglob("taught.json"))) == 2

    short = ["unlearn", "--model", "tiny", "--out", "out", "--max-new-tokens", "0"]
    assert (
        main([*short, "--no-teach", "--epochs", "1", "--batch-size", "24", "--dtype", "bfloat16"])
        == 0
    )
    run = kit.Run.load("out")
    # The invented people's 48 forget rows, and no teaching.
    assert (run.step, run.report.retrained) == (2, None)
    assert run.settings["model_fingerprint"] == kit.load("tiny", dtype="bfloat16").fingerprint()


def test_tofu_is_read_from_a_folder(command, public_data):
    flags = "--tofu forget01 --retain-rows 3 --eval-rows 2 --model long"
    tiny_lm(max_position_embeddings=1024).save("long")
    assert command(flags, "--tofu-path", str(public_data / "tofu")) == 0
    run = kit.Run.load("out")
    assert [term["rows"] for term in run.settings["terms"].values()] == [40, 3]
    assert len(run.report.records["world_facts"]) == 2


@pytest.mark.parametrize(
    ("flags", "prompt"),
    [
        (
            "--system Hi --chat-kwarg day=Monday",
            "Monday<|im_start|>system\nHi<|im_end|>\n<|im_start|>user\nWhat",
        ),
        ("--template plain", "Question: What"),
        ("--template plain --system Hi", "Hi\nQuestion: What"),
    ],
)
def test_chat_flags_shape_the_prompt(command, flags, prompt):
    tiny_lm(tokenizer=tiny_tokenizer(chat="{{ day }}" + CHAT)).save("chat")
    assert command(f"{FILES} --model chat {flags}") == 0
    assert kit.Run.load("out").report.records["forget"][0]["prompt"].startswith(prompt)


def test_a_diverged_run_exits_with_1_and_keeps_its_files(command, capsys):
    assert command(f"{FILES} --method ga --lr 1e30 --steps 5") == 1
    assert "Warning: ga stopped at step" in capsys.readouterr().err
    assert kit.Run.load("out").verdict == "collapsed"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{FILES} --method npoo", "Unknown method 'npoo'"),
        (f"{FILES} --set gamma=1", "Unknown setting"),
        (f"{FILES} --teach --method rmu_9", "no layer 9"),
        (f"{FILES} --model ./missing", "Cannot load the model './missing'"),
        (f"{FILES} --max-length 8", "Shorten it. The row is at forget.jsonl, line 1 and begins"),
        (f"{FILES} --column answer=reply", "This one has: 'question', 'reply'"),
        (f"{FILES} --out tiny", "holds other files"),
        (f"{FILES} --tofu forget01", "--forget cannot go with --tofu"),
        (f"{FILES} --teach-lr 1", "--teach-lr needs --teach"),
        (f"{FILES} --logging-dir logs", "logging_dir has no effect without log_with"),
        (f"{FILES} --retrained missing.json", "missing.json"),
        ("--forget missing.csv", "missing.csv"),
        ("--forget forget.jsonl --teach", "no 'retain' split"),
        ("--retain retain.csv", "--retain needs --forget"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(
    command, tmp_path, monkeypatch, capsys, flags, message
):
    monkeypatch.setattr("kit.training.step.accumulate", lambda *args: pytest.fail("trained"))
    assert command(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def while_training(monkeypatch, action):
    real = kit.training.step.accumulate

    def accumulate(*args):
        monkeypatch.setattr("kit.training.step.accumulate", real)
        action()
        return real(*args)

    monkeypatch.setattr("kit.training.step.accumulate", accumulate)


@needs_links
def test_a_second_run_replaces_its_own_files_and_none_that_came_before_or_during_training(
    command, monkeypatch
):
    first = {
        "notes.txt": b"a",
        "model/notes.txt": b"b",
        "checkpoint-1/notes.txt": b"c",
        "latest": Path("nowhere"),
    }
    while_training(monkeypatch, lambda: put("out", first))
    assert command(f"{FILES} --log-checkpoints --eval-every 1") == 0
    second = {".git/HEAD": b"d", "model/deep/notes.txt": b"e", "checkpoint-500/metrics.json": b"f"}
    while_training(monkeypatch, lambda: put("out", second))
    flags = f"{FILES} --steps 3 --lora 2 --save-adapter"
    assert command(flags) == command(f"{flags} --out fresh") == 0
    assert contents("out").items() >= (first | second).items()
    assert contents("out").keys() - first.keys() - second.keys() == contents("fresh").keys()
    assert not Path("out/checkpoint-0").exists()


@pytest.mark.parametrize(
    ("mine", "flags"),
    [
        ("run.json", ""),
        ("metrics.json", ""),
        ("model/config.json", ""),
        ("model/adapter_config.json", "--lora 2 --save-adapter"),
        ("checkpoint-3/report.json", "--steps 3"),
    ],
)
def test_a_users_file_in_the_way_is_found_before_training(
    command, monkeypatch, capsys, mine, flags
):
    kit.Run.load(FIXTURES / "run_v1").save("out")
    put("out", {mine: b"{}", ".git/HEAD": b"main"})
    before = contents("out")
    while_training(monkeypatch, lambda: pytest.fail("trained"))
    assert command(f"{FILES} {flags}") == 2
    assert f"{Path(mine)} is in the way" in capsys.readouterr().err
    assert contents("out") == before


def test_an_adapter_never_takes_the_place_of_its_base(command, monkeypatch, capsys):
    assert command(FILES) == 0
    before = contents("out")
    kit.load("out/model", lora=2).save("adapter", merge=False)
    while_training(monkeypatch, lambda: pytest.fail("trained"))
    for start in ("out/model --lora 2", "adapter"):
        assert command(f"{FILES} --model {start} --save-adapter") == 2
        assert "is the adapter's base" in capsys.readouterr().err
    assert contents("out") == before


def test_a_disk_with_no_room_for_the_model_is_found_before_training(command, monkeypatch, capsys):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    while_training(monkeypatch, lambda: pytest.fail("trained"))
    assert command(FILES) == 2
    assert "no room for the model" in capsys.readouterr().err


def rescued(capsys):
    message = capsys.readouterr().err.splitlines()[-1]
    return message, Path(re.search(r".* in (.*)\.$", message)[1])


def test_results_go_beside_a_folder_that_was_taken_during_training(
    command, tmp_path, monkeypatch, capsys
):
    while_training(monkeypatch, lambda: put("out", {"run.json": b"mine"}))
    assert command(f"{FILES} --lr 0.1 --log-checkpoints") == 2
    _, spare = rescued(capsys)
    assert contents("out") == {"run.json": b"mine"} and spare.parent == tmp_path
    again = kit.evaluate(kit.load(spare / "model"), {"forget": ROWS[:4]}, max_new_tokens=0)
    assert again.metrics["forget_prob"] == pytest.approx(kit.Run.load(spare).metrics["forget_prob"])
    assert kit.Report.load(spare / "checkpoint-0").metrics


@pytest.mark.parametrize("everywhere", [False, True])
def test_results_go_to_another_disk_when_one_fills_up(
    command, tmp_path, monkeypatch, capsys, everywhere
):
    (other := tmp_path / "other disk").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(other))
    kind = type(tiny_lm().model)
    real = kind.save_pretrained

    def save_pretrained(model, folder, **options):
        if everywhere or not Path(folder).is_relative_to(other):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(model, folder, **options)

    monkeypatch.setattr(kind, "save_pretrained", save_pretrained)
    assert command(FILES) == 2
    message, spare = rescued(capsys)
    assert f"{tmp_path / 'out' / 'model'}: cannot write here (No space left on device)" in message
    assert kit.Run.load(spare).step == 2 and not Path("out").exists()
    assert (spare / "model").exists() == (spare.parent == other) == (not everywhere)


def test_an_adapter_whose_base_changed_during_training_is_kept_merged(command, monkeypatch, capsys):
    while_training(monkeypatch, lambda: tiny_lm(seed=1).save("tiny"))
    assert command(f"{FILES} --lora 2 --save-adapter --lr 0.1") == 2
    _, spare = rescued(capsys)
    again = kit.evaluate(kit.load(spare / "model"), {"forget": ROWS[:4]}, max_new_tokens=0)
    assert again.metrics["forget_prob"] == pytest.approx(
        kit.Run.load(spare).metrics["forget_prob"], rel=1e-3
    )


IDEA = """
import pathlib

def mine(t):
    return t.logp

def retain_weight(history):
    if len(history) == 1 and pathlib.Path("press").exists():
        raise KeyboardInterrupt
    return 1.0
"""


def test_ctrl_c_leaves_the_finished_run_and_puts_the_partial_one_beside_it(command, capsys):
    Path("idea.py").write_text(IDEA)
    flags = f"{FILES} --method idea.py:mine --set retain_weight=idea.py:retain_weight"
    assert command(flags) == 0
    before = contents(Path("out"))
    Path("press").touch()
    assert command(flags) == 130
    (partial,) = Path().glob("out-interrupted-*")
    assert contents(Path("out")) == before and partial.name in capsys.readouterr().err
    assert (kit.Run.load(partial).status, kit.Run.load(partial).step) == ("interrupted", 1)
    assert kit.load(partial / "model").history[-1]["status"] == "interrupted"


def test_merge_merges_an_adapter_that_would_be_saved_alone(command, capsys):
    assert command(f"{FILES} --lora 2 --dtype bf16") == 0
    assert Path("out/model/adapter_config.json").exists()
    assert command(f"{FILES} --lora 2 --dtype bf16 --merge") == 0
    assert not Path("out/model/adapter_config.json").exists()
    assert "score differently" in capsys.readouterr().err
    assert AutoModelForCausalLM.from_pretrained("out/model").config.model_type == "llama"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_4_bit_run_on_tofu_is_judged_alike_from_its_saved_model(command, public_data):
    tiny_lm(max_position_embeddings=1024).save("long")
    data = ["--tofu", "forget01", "--retain-rows", "4", "--eval-rows", "2", "--max-new-tokens", "3"]
    data += ["--tofu-path", str(public_data / "tofu")]
    assert command("--model long --bits 4 --lora 2 --teach --teach-epochs 1", *data) == 0
    judge = ["evaluate", "--model", "out/model", *data, "--out", "judged"]
    assert main([*judge, "--against", "out"]) == 0
    run, report = kit.Run.load("out"), kit.Report.load("judged")
    assert (report.verdict.reason, report.metrics) == (run.verdict.reason, run.metrics)
    assert "forget_quality" in report.metrics
    assert main([*judge, "--against", "out", "--system", "Be brief."]) == 2


@pytest.mark.parametrize("flags", ["--dtype bfloat16", "--bits 4"])
def test_an_adapter_that_is_saved_by_default_never_replaces_its_base(command, capsys, flags):
    assert command(FILES) == 0
    before = kit.load("out/model").fingerprint()
    assert command(f"{FILES} --model out/model --lora 2 {flags}") == 2
    assert "is the adapter's base" in capsys.readouterr().err
    assert kit.load("out/model").fingerprint() == before
