"""Other kinds of model, built small, forward and backward.

All but the convolutional ones are in evaluation mode, since the two devices would drop different elements.
"""

from __future__ import annotations

from typing import Any

import torch
import transformers
from torch.nn import functional

from models import small
from models.comparison import Place, Scenario, gradients, without_dropout
from models.small import ENCODER_DECODER, SIZES, SPECIAL_TOKENS, TEXT, VOCABULARY, text_batch


def _language_model(kind: str, name: str = "", generation: Any = None, **settings: Any) -> Scenario:
    def scenario(place: Place) -> dict[str, Any]:
        config = transformers.AutoConfig.for_model(kind, **settings)
        auto = transformers.AutoModelForCausalLM
        auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else auto
        model, batch = place(auto.from_config(config)).eval(), text_batch(place)
        tokens = model.generate(**text_batch(place, pads_left=True), max_new_tokens=4, **generation or {})
        return {"tokens": tokens} | gradients(model, model(**batch, labels=batch["input_ids"]).loss)

    scenario.__name__ = name or kind
    return scenario


def _classifier(kind: str, trains: bool = False, **settings: Any) -> Scenario:
    def scenario(place: Place) -> dict[str, Any]:
        config = transformers.AutoConfig.for_model(kind, num_labels=10, **settings)
        model = place(transformers.AutoModelForImageClassification.from_config(config))
        model = without_dropout(model) if trains else model.eval()
        return gradients(model, model(place.normal(4, 3, 32, 32), labels=place.integers(10, 4)).loss)

    scenario.__name__ = kind
    return scenario


def checkpointing(place: Place) -> dict[str, Any]:
    model, batch = place(small.new_llama()).train(), text_batch(place)
    model.gradient_checkpointing_enable()
    return gradients(model, model(**batch, labels=batch["input_ids"]).loss)


def wav2vec2(place: Place) -> dict[str, Any]:
    convolutions = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
    model = place(
        transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**TEXT, **convolutions, **positions))
    )
    mask, labels = place(torch.arange(160) < torch.tensor([[160], [120]])), place.integers(VOCABULARY, 2, 4)
    return gradients(model, model.eval()(place.normal(2, 160), mask.long(), labels=labels).loss)


def clip(place: Place) -> dict[str, Any]:
    vision = {**SIZES, "image_size": 32, "patch_size": 8}
    config = transformers.CLIPConfig(text_config=TEXT, vision_config=vision, projection_dim=64)
    model = place(transformers.CLIPModel(config)).eval()
    result = model(**text_batch(place), pixel_values=place.normal(2, 3, 32, 32), return_loss=True)
    return gradients(model, result.loss)


def detr(place: Place) -> dict[str, Any]:
    backbone = transformers.ResNetConfig(**small.RESNET, out_features=["stage2"])
    config = transformers.DetrConfig(
        backbone_config=backbone, num_queries=12, num_labels=10, **ENCODER_DECODER
    )
    model = place(transformers.DetrForObjectDetection(config)).eval()
    # An untrained model's queries all predict alike, and rounding would decide which matches an object.
    torch.nn.init.normal_(queries := torch.empty(12, 64), std=30)
    model.model.query_position_embeddings.weight.data.copy_(queries)
    labels = [{"class_labels": place.integers(10, 2), "boxes": place(torch.rand(2, 4))} for _ in range(4)]
    return gradients(model, model(place.normal(4, 3, 32, 32), labels=labels).loss)


def unet_training(place: Place) -> dict[str, Any]:
    model, noise = place(small.new_unet()), place.normal(2, 4, 8, 8)
    predicted = model(place.normal(2, 4, 8, 8), place.integers(1000, 2), place.normal(2, 12, 64)).sample
    return gradients(model, functional.mse_loss(predicted, noise))


def stable_diffusion(place: Place) -> dict[str, Any]:
    from diffusers import EulerDiscreteScheduler, StableDiffusionPipeline

    absent = dict.fromkeys(["text_encoder", "tokenizer", "safety_checker", "feature_extractor"])
    scheduler = EulerDiscreteScheduler(steps_offset=1)
    pipeline = place(
        StableDiffusionPipeline(
            vae=small.new_vae(),
            unet=small.new_unet(),
            scheduler=scheduler,
            requires_safety_checker=False,
            **absent,
        )
    )
    pipeline.set_progress_bar_config(disable=True)
    prompts = {name: place.normal(1, 12, 64) for name in ("prompt_embeds", "negative_prompt_embeds")}
    generator = torch.Generator().manual_seed(0)
    return {
        "images": pipeline(**prompts, num_inference_steps=2, generator=generator, output_type="pt").images
    }


_GROUPED = {**TEXT, "num_key_value_heads": 1, "head_dim": 32}
_T5 = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
_BEAMS = {"num_beams": 3, "no_repeat_ngram_size": 2}

SCENARIOS = [
    _language_model("t5", vocab_size=VOCABULARY, **_T5),
    _language_model("bart", generation=_BEAMS, vocab_size=VOCABULARY, **ENCODER_DECODER, **SPECIAL_TOKENS),
    _language_model("mistral", **_GROUPED, sliding_window=5),
    _language_model("qwen3", **_GROUPED, use_sliding_window=True, sliding_window=5, max_window_layers=1),
    _language_model("gemma2", **_GROUPED, sliding_window=5),
    _language_model("mixtral", **_GROUPED, num_local_experts=4),
    _language_model("llama", "static_cache", {"cache_implementation": "static"}, **_GROUPED),
    _language_model("bloom", vocab_size=VOCABULARY, hidden_size=64, n_head=2),
    _language_model("mamba", vocab_size=VOCABULARY, hidden_size=32, num_hidden_layers=1, state_size=4),
    checkpointing,
    _classifier("vit", **SIZES, image_size=32, patch_size=8),
    _classifier("swin", image_size=32, embed_dim=32, depths=[2, 1], num_heads=[1, 2], window_size=4),
    _classifier("convnext", num_stages=2, hidden_sizes=[16, 32], depths=[1, 1], layer_scale_init_value=0.5),
    _classifier("mobilenet_v2", trains=True, depth_multiplier=0.1, finegrained_output=False),
    wav2vec2,
    clip,
    detr,
    unet_training,
    stable_diffusion,
]
