"""What comes before and after MiniLM in embedding a sentence."""

from typing import Any

import numpy as np
from tokenizers import Padding, Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODEL = f"hf://{REPOSITORY}"


class Tokenize:
    """From a batch with a column `text` to the model's inputs."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_pretrained(REPOSITORY).compile()

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        texts = [str(text) for text in batch["text"]]
        rows = self.tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(max_length=256))
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        return {name: np.array([getattr(row, field) for row in rows], np.int64) for name, field in fields.items()}


def pool(outputs: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """The mean of the real tokens, at unit length."""
    sums = (inputs["attention_mask"][:, None].astype(np.float32) @ outputs["last_hidden_state"])[:, 0]
    return {"embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}
