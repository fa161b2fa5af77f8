"""The kinds of model in `real`, and a UNet and a VAE, built small from configs."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from models.comparison import Place, fine_tuning, gradients

VOCABULARY = 200
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"vocab_size": VOCABULARY, **SIZES, **SPECIAL_TOKENS}
ENCODER_DECODER = {"d_model": 64} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 128}.items()
}
RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1], "layer_type": "basic"}


def new_gpt2() -> Any:
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=64, n_layer=2, n_head=2, **SPECIAL_TOKENS)
    return transformers.GPT2LMHeadModel(config)


def new_llama(**options: Any) -> Any:
    config = transformers.LlamaConfig(**TEXT, num_key_value_heads=1, tie_word_embeddings=True, **options)
    return transformers.LlamaForCausalLM(config)


def new_unet() -> Any:
    from diffusers import UNet2DConditionModel

    return UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=64,
        attention_head_dim=1,
        norm_num_groups=8,
    )


def new_vae() -> Any:
    from diffusers import AutoencoderKL

    return AutoencoderKL(
        block_out_channels=(32, 32),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=8,
    )


def text_batch(place: Place, pads_left: bool = False) -> dict[str, torch.Tensor]:
    mask = (torch.arange(12) < torch.tensor([[12], [8]])).long()
    return {
        "input_ids": place.integers(VOCABULARY, 2, 12),
        "attention_mask": place(mask.flip(1) if pads_left else mask),
    }


def _forced_generation(model: Any, **inputs: Any) -> dict[str, Any]:
    """The tokens are dictated, since in 16 bits the likeliest of a random model is a matter of rounding."""
    result = model.eval().generate(
        **inputs,
        max_new_tokens=3,
        prefix_allowed_tokens_fn=lambda _, tokens: [10 + len(tokens)],
        return_dict_in_generate=True,
        output_logits=True,
    )
    return {"logits": result.logits}


def _training(place: Place, model: Any, **batch: Any) -> dict[str, Any]:
    results = gradients(model, model(**batch).loss)
    # AdamW's epsilon is zero in float16.
    return results | (
        {} if place.dtype == torch.float16 else fine_tuning(model, lambda: model(**batch).loss, 1e-3)
    )


def gpt2(place: Place) -> dict[str, Any]:
    model, batch = place(new_gpt2()), text_batch(place)
    results = _forced_generation(model, **text_batch(place, pads_left=True))
    return results | _training(place, model, **batch, labels=batch["input_ids"])


def llama(place: Place) -> dict[str, Any]:
    return _forced_generation(place(new_llama()), input_ids=place.integers(VOCABULARY, 1, 12))


@torch.no_grad()
def bert(place: Place) -> dict[str, Any]:
    model = place(transformers.BertModel(transformers.BertConfig(**TEXT))).eval()
    return {"embeddings": model(**text_batch(place)).to_tuple()}


def resnet(place: Place) -> dict[str, Any]:
    config = transformers.ResNetConfig(**RESNET, num_labels=10)
    model, images = place(transformers.ResNetForImageClassification(config)), place.normal(4, 3, 32, 32)
    results = {"logits": model.eval()(images).logits}
    return results | _training(place, model.train(), pixel_values=images, labels=place.integers(10, 4))


def whisper(place: Place) -> dict[str, Any]:
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY,
        num_mel_bins=16,
        max_source_positions=24,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        **ENCODER_DECODER,
        **SPECIAL_TOKENS,
    )
    model = place(transformers.WhisperForConditionalGeneration(config))
    return _forced_generation(model, input_features=place.normal(1, 16, 48))


@torch.no_grad()
def unet(place: Place) -> dict[str, Any]:
    return {"noise": place(new_unet()).eval()(place.normal(2, 4, 8, 8), 10, place.normal(2, 12, 64)).sample}


@torch.no_grad()
def vae(place: Place) -> dict[str, Any]:
    return {"image": place(new_vae()).eval()(place.normal(1, 3, 16, 16)).sample}


SCENARIOS = [gpt2, llama, bert, resnet, whisper, unet, vae]
