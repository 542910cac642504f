"""A tiny random model of each recent family, alone and inside its image-and-text wrapper."""

import copy

import torch
import transformers

from tests.tiny import tiny_tokenizer

_TEXT = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "vocab_size": len(tiny_tokenizer()),
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 2,
}
_WINDOW = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8}
# Fine-tuning leaves this flag in a config, and a cached step of many models fails under it.
_ROUTED = {"output_router_logits": True}
_EXPERTS = _ROUTED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
_LOCAL_EXPERTS = _ROUTED | {"num_local_experts": 4, "num_experts_per_tok": 2}
_QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 4,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
# The last block reuses the keys and values of the one below it.
_SMALL_GEMMA = _WINDOW | {
    "num_hidden_layers": 3,
    "layer_types": [*_WINDOW["layer_types"], "full_attention"],
    "num_kv_shared_layers": 1,
    "vocab_size_per_layer_input": _TEXT["vocab_size"],
    "hidden_size_per_layer_input": 4,
}
_ERNIE = _ROUTED | {"moe_intermediate_size": 8, "moe_k": 2, "moe_num_experts": 4}
# Rows of more than 21 tokens take the long rotation.
_LONG_ROPE = {
    "original_max_position_embeddings": 21,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1.0] * 4,
        "long_factor": [2.0, 4.0, 6.0, 8.0],
    },
}
# Queries grow with their position, from the ninth on.
_SCALED_QUERIES = {
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 1e4,
        "factor": 32.0,
        "original_max_position_embeddings": 8,
        "llama_4_scaling_beta": 0.5,
    }
}
_THREE_AXES = {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [1, 1, 2]}}

TEXT_MODELS = {
    "qwen3": {},
    "qwen3_moe": _EXPERTS,
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5 | _EXPERTS | {"shared_expert_intermediate_size": 8},
    "gemma3_text": _WINDOW,
    "gemma3n_text": _SMALL_GEMMA | {"laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 3},
    "gemma4_text": _SMALL_GEMMA
    | _EXPERTS
    | {"global_head_dim": 8, "enable_moe_block": True, "top_k_experts": 2},
    "llama4_text": _LOCAL_EXPERTS
    | {"intermediate_size_mlp": 24, "no_rope_layer_interval": 2, "attention_chunk_size": 8},
    "gpt_oss": _WINDOW | _LOCAL_EXPERTS,
    "ministral3": _SCALED_QUERIES,
    "phi3": _LONG_ROPE,
    "olmo3": _WINDOW,
    "granitemoehybrid": _LOCAL_EXPERTS
    | {
        "layer_types": ["mamba", "attention"],
        "shared_intermediate_size": 8,
        "logits_scaling": 2.0,
        "mamba_n_heads": 4,
        "mamba_d_state": 4,
        "mamba_chunk_size": 8,
    },
    "ernie4_5_moe": _ERNIE,
    "nemotron_h": _ROUTED
    | {
        "num_hidden_layers": 4,
        "layers_block_type": ["mamba", "moe", "attention", "mlp"],
        "n_routed_experts": 4,
        "moe_intermediate_size": 8,
        "moe_shared_expert_intermediate_size": 8,
        "mamba_num_heads": 4,
        "mamba_head_dim": 8,
        "ssm_state_size": 4,
        "n_groups": 1,
        "chunk_size": 8,
    },
}

# As many blocks as most of the text models have, so that a count cannot tell the two apart.
_VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "image_size": 8,
    "patch_size": 4,
}
_QWEN_VISION = _VISION | {
    "depth": 2,
    "num_heads": 1,
    "out_hidden_size": 16,
    "num_position_embeddings": 4,
    "deepstack_visual_indexes": [0],
}


def _wrap(text, vision, **settings):
    return {"text_config": _TEXT | text, "vision_config": vision, **settings}


WRAPPERS = {
    "qwen3_vl": _wrap(_THREE_AXES, _QWEN_VISION),
    "qwen3_vl_moe": _wrap(_THREE_AXES | _EXPERTS, _QWEN_VISION),
    "qwen3_5": _wrap(TEXT_MODELS["qwen3_5_text"], _QWEN_VISION),
    "qwen3_5_moe": _wrap(TEXT_MODELS["qwen3_5_moe_text"], _QWEN_VISION),
    "gemma3": _wrap(TEXT_MODELS["gemma3_text"], _VISION, mm_tokens_per_image=4),
    "gemma3n": _wrap(TEXT_MODELS["gemma3n_text"], {}),
    "gemma4": _wrap(
        TEXT_MODELS["gemma4_text"],
        _VISION | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4},
    ),
    "llama4": _wrap(
        TEXT_MODELS["llama4_text"],
        _VISION | {"vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8},
    ),
    "mistral3": _wrap(
        _SCALED_QUERIES | {"model_type": "ministral3"}, _VISION | {"model_type": "pixtral"}
    ),
    "phi4_multimodal": _TEXT
    | _LONG_ROPE
    | {
        "vision_config": _VISION | {"crop_size": 8},
        "audio_config": {
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_blocks": 2,
            "num_attention_heads": 1,
            "ext_pw_out_channel": 8,
            "depthwise_separable_out_channel": 8,
            "nemo_conv_channels": 8,
        },
    },
    "granite4_vision": _wrap(
        {"logits_scaling": 2.0},
        _VISION | {"hidden_size": 64, "num_hidden_layers": 1},
        qformer_config={"intermediate_size": 8, "num_hidden_layers": 1},
        downsample_rate="1/2",
        deepstack_layer_map=[],
        spatial_target_layers=[],
    ),
    "ernie4_5_vl_moe": _wrap(
        _THREE_AXES | _ERNIE | {"moe_intermediate_size": [8, 4]}, _QWEN_VISION
    ),
    "nemotron_h_omni": _wrap(
        TEXT_MODELS["nemotron_h"],
        _VISION | {"max_img_size": 8, "video_temporal_patch_size": 2},
        projector_hidden_size=8,
        vision_hidden_size=8,
    ),
}
FAMILIES = {name: _TEXT | settings for name, settings in TEXT_MODELS.items()} | WRAPPERS


def family_config(family, **settings):
    return transformers.AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family] | settings))


def auto_class(family):
    """The class that opens the whole of a family's checkpoint."""
    if "text_config" in FAMILIES[family]:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


@torch.no_grad()
def family_model(family, **settings):
    """A new model. Weights that would start at 0, such as some routers, are random too."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = auto_class(family).from_config(family_config(family, **settings))
        for weight in model.parameters():
            if not weight.any():
                weight.normal_(std=0.2)
    return model.eval()
