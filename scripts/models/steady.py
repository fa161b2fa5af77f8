"""Generation meets a new length at every token, and must not need new kernels for it."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from models import small
from models.comparison import Place, Scenario, kernels_built

TOKENS, WARM_UP = 64, 4


def generate_steadily(model: Any, **options: Any) -> torch.Tensor:
    counts = []

    def note_count(tokens: torch.Tensor, scores: Any) -> torch.Tensor:
        counts.append(len(kernels))
        return torch.zeros(len(tokens), dtype=torch.bool, device=tokens.device)

    with kernels_built() as kernels:
        criteria = transformers.StoppingCriteriaList([note_count])
        tokens = model.generate(
            min_new_tokens=TOKENS, max_new_tokens=TOKENS, stopping_criteria=criteria, **options
        )
    # Beam search ends by picking its best sequences, with operators that no token used.
    if "num_beams" not in options:
        counts.append(len(kernels))
    late = {
        token + 1: kernels[counts[token - 1] : counts[token]]
        for token in range(WARM_UP, len(counts))
        if counts[token] > counts[token - 1]
    }
    if late:
        raise AssertionError(f"these tokens needed new kernels: {late}")
    return tokens


def _scenario(name: str, build: Any, lengths: list[int], **options: Any) -> Scenario:
    def scenario(place: Place) -> dict[str, Any]:
        model, prompts = place(build()).eval(), place.integers(small.VOCABULARY, len(lengths), max(lengths))
        mask = place(torch.arange(max(lengths), 0, -1) <= torch.tensor(lengths)[:, None]).long()
        tokens = generate_steadily(model, input_ids=prompts, attention_mask=mask, **options)
        # The two devices draw different random numbers.
        return {"shape": torch.tensor(tokens.shape)} if options.get("do_sample") else {"tokens": tokens}

    scenario.__name__ = name
    return scenario


_SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2}

SCENARIOS = [
    _scenario("gpt2_one_token", small.new_gpt2, [1]),
    _scenario("gpt2_padded", small.new_gpt2, [3, 11, 6]),
    _scenario("gpt2_sampling", small.new_gpt2, [7], **_SAMPLING),
    _scenario("gpt2_beams", small.new_gpt2, [5], num_beams=2),
    _scenario("llama_short", small.new_llama, [5]),
    _scenario("llama_long", small.new_llama, [230]),
    _scenario("llama_padded_sampling", small.new_llama, [40, 9], **_SAMPLING),
    _scenario("llama_eager", lambda: small.new_llama(attn_implementation="eager"), [5]),
]
