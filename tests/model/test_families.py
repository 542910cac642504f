"""Each family in docs/models.md gives what plain transformers and peft give, or is refused."""

import copy
import functools
import importlib.util
import re
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers

import kit
from tests import by_hand, plain
from tests.model.families import FAMILIES, TEXT_MODELS, auto_class, family_config, family_model
from tests.paths import ROOT
from tests.plain import assert_near
from tests.tiny import ROWS, tiny_tokenizer

pytestmark = pytest.mark.integration

TOKENIZER = tiny_tokenizer()
# One row is short of the LongRoPE models' switch, and the other is past it.
FORGET = [row | {"secret": row["answer"]} for row in (ROWS[0], ROWS[4])]
DATA = {"forget": FORGET, "retain": ROWS[5:6]}
NLL = {"learn": kit.Term(kit.objectives.nll, FORGET)}
ONE_STEP = by_hand.SGD | {"steps": 1}
RMU = kit.method("rmu_wmdp", layer=2)
HAS_TIMM = importlib.util.find_spec("timm") is not None
# The image encoder of Gemma 3n is timm's, and has no tiny form.
BUILT = [name for name in FAMILIES if name != "gemma3n"]
TEXT_PART_ONLY = ["qwen3_5", "qwen3_5_moe", "llama4"]
EXPERTS = re.compile(r"\.experts\.(gate_up|up|down)_proj$")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives a family's folder, and the whole model that transformers opens from it."""

    @functools.cache
    def make(family):
        folder = tmp_path_factory.mktemp(family)
        family_model(family).save_pretrained(folder)
        TOKENIZER.save_pretrained(folder)
        return folder, auto_class(family).from_pretrained(folder)

    return make


@pytest.fixture(scope="module", params=[*BUILT, *(f"{name} whole" for name in TEXT_PART_ONLY)])
def case(request, checkpoint):
    """`lm` is the kit's model, `hand` transformers' own, and `taught` is `lm` after one step."""
    family, _, wrapped = request.param.partition(" ")
    folder, hand = checkpoint(family)
    lm = kit.LM(copy.deepcopy(hand), TOKENIZER) if wrapped else kit.load(folder)
    if family in TEXT_PART_ONLY and not wrapped:
        hand = transformers.AutoModelForCausalLM.from_pretrained(folder)
    taught, _ = kit.train(lm, NLL, **ONE_STEP)
    gradient = plain.gradient(hand, -plain_scores(hand).mean())
    return SimpleNamespace(
        family=family,
        lm=lm,
        hand=hand,
        gradient=gradient,
        taught=taught,
        taught_scores=plain_scores(taught.model).detach(),
    )


def scores(lm):
    return torch.tensor(kit.score(lm, FORGET).table["logp"].tolist())


def plain_scores(model):
    alone = (plain.forward(model, TOKENIZER, [row]) for row in FORGET)
    return torch.cat([each.logp[each.mask] for each in alone])


def text_blocks(model):
    (name,) = {
        name.rpartition(".")[0]
        for name, module in model.named_modules()
        if re.search("DecoderLayer|NemotronHBlock", type(module).__name__)
    }
    return name, model.get_submodule(name)


def changed(after, before):
    return {name for name, change in (after - before).items() if change.any()}


def test_the_rows_lie_on_both_sides_of_the_switch():
    short, long = map(kit.LM(family_model("phi3"), TOKENIZER).length, FORGET)
    assert short <= FAMILIES["phi3"]["original_max_position_embeddings"] < long - 1


def test_scores(case, checkpoint):
    assert type(case.lm.model) is type(case.hand)
    assert_near(scores(case.lm), plain_scores(checkpoint(case.family)[1]))


def test_generation(case):
    # Under LongRoPE the first ends before the switch, the second crosses it, and the third is past.
    questions = ["Who?", ROWS[5]["question"], ROWS[5]["question"] + " And how many poems?"]
    prompts = [plain.encode(TOKENIZER, question, "")[0] for question in questions]
    expected = [plain.greedy(case.hand, ids, 5, TOKENIZER.eos_token_id) for ids in prompts]
    texts = list(map(case.lm.encoder.answer_text, expected))
    assert case.lm.generate(questions, 5) == texts
    assert case.lm.sample(questions[1], 2, temperature=1e-5, max_new_tokens=5) == [[texts[1]] * 2]


def test_hidden_states(case):
    seen = {}

    def watch(t):
        seen.update({k: t.hidden(k).detach() for k in range(t.depth + 1)})
        return t.hidden(1).square().mean(-1)

    kit.train(case.lm, {"watch": kit.Term(watch, FORGET[1:])}, steps=1)
    prompt, answer = plain.encode(TOKENIZER, FORGET[1]["question"], FORGET[1]["answer"])
    output = case.hand(torch.tensor([prompt + answer[:-1]]), output_hidden_states=True)
    for found, states in zip(seen.values(), output.hidden_states, strict=True):
        first_stream = states[0] if states.dim() == 4 else states
        assert_near(found, first_stream[0, -len(answer) :])


def test_a_step_and_its_vector(case):
    step = case.taught - case.lm
    assert_near({name: step[name] / -ONE_STEP["lr"] for name in case.gradient}, case.gradient, 1e-3)
    assert_near(scores(case.lm + step), case.taught_scores)


def test_a_save(case, tmp_path):
    case.taught.save(tmp_path)
    is_whole = "text_config" in case.hand.config.sub_configs
    kind = auto_class(case.family) if is_whole else transformers.AutoModelForCausalLM
    opened = kind.from_pretrained(tmp_path)
    assert_near(dict(opened.named_parameters()), dict(case.taught.model.named_parameters()), 0)
    assert_near(scores(kit.load(tmp_path)), case.taught_scores)


def test_rmu_trains_the_output_matrices_below_its_layer(case):
    moved = changed(RMU.apply(case.lm, DATA, steps=1, lr=0.01), case.lm)
    blocks, _ = text_blocks(case.hand)
    below = [
        name for name, _ in case.hand.named_parameters() if re.match(rf"{blocks}\.[01]\.", name)
    ]
    outputs = r"(down_proj|output_linear|mixer\.out_proj)(\.weight)?$"
    assert moved == {name for name in below if re.search(outputs, name) and "vision" not in name}


@pytest.mark.filterwarnings("ignore:repselect was still within")
def test_repselect_edits_the_mlps_and_each_expert_alone(case):
    edited = kit.method("repselect", rank=2, steps=1, eta=1.0).apply(case.lm, DATA)
    blocks, _ = text_blocks(case.hand)
    matrices = r"(up_proj|down_proj|gate_proj|put_linear|shared_expert_gate)(\.weight)?$"
    expected = {}
    for name, stack in case.gradient.items():
        if name.startswith(blocks) and re.search(matrices, name) and stack.any():
            each = [without_main_directions(g) for g in stack.reshape(-1, *stack.shape[-2:])]
            expected[name] = torch.stack(each).reshape(stack.shape)
    step = edited - case.lm
    assert_near({name: step[name] for name in changed(edited, case.lm)}, expected, 2e-3)


def without_main_directions(g):
    u, s, v = (x[..., :2] for x in torch.svd(g))
    d = torch.diag((1 - s.min() / s).nan_to_num())
    return (torch.eye(len(u)) - u @ d @ u.T) @ g @ (torch.eye(len(v)) - v @ d @ v.T)


@torch.no_grad()
def test_depth(case):
    retrained, step = case.lm, case.taught - case.lm
    original = retrained + 0.2 * step / step.norm()
    models = {"original": original, "retrained": retrained}
    found = kit.recovery.depth(case.taught, {"forget": FORGET}, **models)
    falls = found.table.query("model == 'retrained'")["fall"].tolist()
    expected = torch.tensor([plain_falls(original.model, case.hand, row) for row in FORGET])
    assert_near(falls, expected.mean(0), 1e-3)


def plain_falls(original, other, row):
    """What the secret loses when each block of `original` gives the output of the other model's."""
    prompt, answer = plain.encode(TOKENIZER, row["question"], row["answer"])
    ids = torch.tensor([prompt + answer[:-1]])
    places, targets = list(range(len(prompt) - 1, ids.shape[1] - 1)), answer[:-1]

    def logp():
        return original(ids).logits[0].log_softmax(-1)[places, targets].mean()

    def states(output):
        return output if torch.is_tensor(output) else output[0]

    def keep(module, args, output):
        kept.append(states(output)[..., places, :])

    def patch(module, args, output):
        states(output)[..., places, :] = kept.pop()

    intact, kept, falls = logp(), [], []
    for own, theirs in zip(text_blocks(original)[1], text_blocks(other)[1], strict=True):
        with theirs.register_forward_hook(keep), own.register_forward_hook(patch):
            other(ids)
            falls.append(intact - logp())
    return falls


@pytest.mark.parametrize("family", BUILT)
def test_default_lora(family, checkpoint, tmp_path):
    folder, whole = checkpoint(family)
    lm = kit.load(folder, lora=2)
    fingerprint = lm.fingerprint()
    before = scores(lm)
    assert_near(before, plain_scores(whole))
    assert lm.fingerprint() == fingerprint

    taught, _ = kit.train(lm, NLL, steps=1, lr=0.02)
    taught.save(tmp_path / "adapter", merge=False)
    taught.save(tmp_path / "merged")
    kind = type(lm.model.get_base_model())
    hand, merged = kind.from_pretrained(folder), kind.from_pretrained(tmp_path / "merged")
    moved = {name for name, p in hand.named_parameters() if not p.equal(merged.get_parameter(name))}
    prefix, blocks = text_blocks(hand)
    wanted = {
        f"{prefix}.{name}.weight"
        for name, layer in blocks.named_modules()
        if type(layer) is torch.nn.Linear and not re.search(r"(mamba|mixer)\.out_proj", name)
    }
    experts = {name for name, _ in hand.named_parameters() if EXPERTS.search(name)}
    assert {name for name in wanted | experts if "vision_moe" not in name} <= moved
    adapters = [name for name, weight in lm.model.named_parameters() if weight.requires_grad]
    assert not [name for name in adapters if re.search(r"vision_(tower|model)|visual", name)]

    expected = plain_scores(peft.PeftModel.from_pretrained(hand, tmp_path / "adapter").eval())
    assert (expected - before).abs().max() > 0.05
    assert_near(scores(kit.load(tmp_path / "adapter")), expected)
    assert_near(plain_scores(merged), expected)


@pytest.mark.parametrize("family", ["qwen3_moe", "llama4_text", "gpt_oss", "nemotron_h"])
def test_rmu_finds_the_adapter_of_the_experts_output_matrices(family, checkpoint):
    lm = kit.load(checkpoint(family)[0], lora=2)
    moved = changed(RMU.apply(lm, DATA, steps=1, lr=0.01), lm)
    assert {name.rpartition(".")[2] for name in moved if EXPERTS.search(name)} == {"down_proj"}


@pytest.mark.filterwarnings(
    "ignore:Found (missing|unexpected) adapter keys", "ignore:You have passed excl"
)
@pytest.mark.parametrize("family", [name for name in BUILT if name not in TEXT_MODELS])
def test_an_adapter_that_peft_put_on_a_whole_wrapper(family, checkpoint, tmp_path):
    targets = ["self_attn.o_proj", "mixer.o_proj"]
    settings = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    settings.exclude_modules = ".*vision_tower.*"
    hand = peft.get_peft_model(copy.deepcopy(checkpoint(family)[1]), settings).eval()
    hand.save_pretrained(tmp_path)
    if family in TEXT_PART_ONLY:
        with pytest.raises(kit.InputError, match=r"The adapter in .* does not fit a"):
            kit.load(tmp_path)
    lm = kit.LM(hand, TOKENIZER) if family in TEXT_PART_ONLY else kit.load(tmp_path)
    assert_near(scores(lm), plain_scores(hand))


@pytest.mark.skipif(HAS_TIMM, reason="timm is installed")
def test_gemma_3n_with_its_image_encoder_asks_for_timm(checkpoint, tmp_path):
    folder, _ = checkpoint("gemma3n_text")
    (tmp_path / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes())
    family_config("gemma3n").save_pretrained(tmp_path)
    with pytest.raises(kit.InputError, match=r"needs a package.*Timm") as caught:
        kit.load(tmp_path, tokenizer=TOKENIZER)
    assert "pickle" not in str(caught.value)


def test_the_manual_lists_these_families():
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    table = page.partition("| Family |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(FAMILIES)
    assert re.findall(r"`(\w+)`, text part only", table) == TEXT_PART_ONLY
    assert set(re.findall(r"`(\w+)`, needs timm", table)) == FAMILIES.keys() - BUILT
