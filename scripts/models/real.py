"""Pretrained models, loaded by name. They are compared in float32."""

from __future__ import annotations

from typing import Any

import torch
import transformers
from torch.nn import functional

from models.comparison import Place, fine_tuning
from models.steady import generate_steadily

MINILM, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "hf-hub:timm/resnet18.a1_in1k"
SENTENCES = ["The kettle is boiling.", "An old graphics card can still multiply matrices.", "Hello"]


def _generated(place: Place, name: str, prompt: str) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    model = place(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))
    return {"tokens": generate_steadily(model, **tokenizer(prompt, return_tensors="pt").to(place.device))}


def distilgpt2(place: Place) -> dict[str, Any]:
    return _generated(place, "distilbert/distilgpt2", "The best thing about an old graphics card is")


def smollm2(place: Place) -> dict[str, Any]:
    return _generated(place, "HuggingFaceTB/SmolLM2-135M-Instruct", "What is a GPU?")


def minilm(place: Place) -> dict[str, Any]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, device=place.device)
    return {"embeddings": model.encode(SENTENCES, convert_to_tensor=True)}


@torch.no_grad()
def resnet18(place: Place) -> dict[str, Any]:
    import timm

    model = place(timm.create_model(RESNET, pretrained=True)).eval()
    return {"logits": model(place.normal(1, 3, 224, 224))}


def whisper(place: Place) -> dict[str, Any]:
    name, seconds = "openai/whisper-tiny", torch.arange(48_000) / 16_000
    chirp = torch.sin(1400 * seconds + 900 * seconds**2) / 4
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(chirp.numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    model = place(transformers.WhisperForConditionalGeneration.from_pretrained(name))
    result = model.generate(
        place(features), language="en", max_new_tokens=8, return_dict_in_generate=True, output_logits=True
    )
    return {"tokens": result.sequences, "logits": result.logits}


def minilm_fine_tuning(place: Place) -> dict[str, Any]:
    model = place(transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=3))
    batch = transformers.AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    batch, labels = batch.to(place.device), place(torch.arange(3))
    # It stays in evaluation mode, since the two devices would drop different elements.
    return fine_tuning(model, lambda: model(**batch, labels=labels).loss, rate=1e-4)


def resnet18_fine_tuning(place: Place) -> dict[str, Any]:
    import timm

    model = place(timm.create_model(RESNET, pretrained=True, num_classes=10)).train()
    images, labels = place.normal(4, 3, 64, 64), place.integers(10, 4)
    return fine_tuning(model, lambda: functional.cross_entropy(model(images), labels), rate=1e-4)


SCENARIOS = [distilgpt2, smollm2, minilm, resnet18, whisper, minilm_fine_tuning, resnet18_fine_tuning]
