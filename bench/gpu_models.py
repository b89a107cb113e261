"""The benchmark's six architectures with seeded weights, for a machine that cannot download the real ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

OPSET = 17
SEED = 0
SEQUENCE_LENGTH = 128
VOCABULARY = 30522
SAMPLES = 5
"""A batch cycles through this many inputs, so the reference is cheap and still covers every row."""


class Encoder(torch.nn.Module):
    """A text model from transformers. The mask is made here, because theirs reads it on the host."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        dtype = self.model.dtype
        bias = (1.0 - attention_mask[:, None, None, :].to(dtype)) * torch.finfo(dtype).min
        return self.model(input_ids=input_ids, attention_mask=bias).last_hidden_state


class Classifier(torch.nn.Module):
    """An image model from transformers."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> Any:
        return self.model(pixel_values=images).logits


def convolutional(architecture: str) -> Callable[[str], torch.nn.Module]:
    def build(_attention: str) -> torch.nn.Module:
        import timm

        model = timm.create_model(architecture, pretrained=False)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0  # take the calibration batch's statistics as they are
                # timm zeroes the scale that ends a residual branch. It stays small, as training leaves it: at 1, a
                # random network magnifies every rounding error, layer after layer.
                gain = 1.0 if module.weight.any() else 0.25
                torch.nn.init.uniform_(module.weight, 0.8 * gain, 1.2 * gain)
                torch.nn.init.normal_(module.bias, gain, 0.2 * gain)
        with torch.no_grad():
            model.train()(torch.randn(4, 3, 224, 224))
        return model

    return build


def minilm(attention: str) -> torch.nn.Module:
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    return Encoder(BertModel(BertConfig(**sizes, attn_implementation=attention), add_pooling_layer=False))


def distilbert(attention: str) -> torch.nn.Module:
    from transformers import DistilBertConfig, DistilBertModel

    return Encoder(DistilBertModel(DistilBertConfig(attn_implementation=attention)))


def vit(attention: str) -> torch.nn.Module:
    from transformers import ViTConfig, ViTForImageClassification

    return Classifier(ViTForImageClassification(ViTConfig(num_labels=1000, attn_implementation=attention)))


BUILDERS: dict[str, Callable[[str], torch.nn.Module]] = {
    "resnet18": convolutional("resnet18"),
    "resnet50": convolutional("resnet50"),
    "mobilenetv2": convolutional("mobilenetv2_100"),
    "minilm": minilm,
    "vit": vit,
    "distilbert": distilbert,
}


def build(name: str, attention: str) -> torch.nn.Module:
    """`attention` is transformers' name for an implementation: eager or sdpa."""
    torch.manual_seed(SEED)
    return BUILDERS[name](attention).eval()


def samples(model: torch.nn.Module, count: int) -> dict[str, Any]:
    """Seeded inputs. Every text is padded, so that its mask holds zeros."""
    random = np.random.default_rng(SEED)
    if not isinstance(model, Encoder):
        return {"images": random.standard_normal((count, 3, 224, 224), np.float32)}
    lengths = random.integers(SEQUENCE_LENGTH // 2, SEQUENCE_LENGTH, (count, 1))
    return {
        "input_ids": random.integers(0, VOCABULARY, (count, SEQUENCE_LENGTH)),
        "attention_mask": (np.arange(SEQUENCE_LENGTH) < lengths).astype(np.int64),
    }


def export(name: str, path: Path, threads: int) -> None:
    """Writes a model with a free batch, and beside it an .npz of inputs and ONNX Runtime's `output` for them."""
    warnings.simplefilter("ignore")  # the tracer's, about each shape that it takes for a constant
    torch.set_num_threads(threads)
    model = build(name, "eager")
    inputs = samples(model, SAMPLES)
    with torch.no_grad():
        torch.onnx.export(
            model,
            tuple(torch.from_numpy(value[:2]) for value in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={port: {0: "batch"} for port in [*inputs, "output"]},
            opset_version=OPSET,
            dynamo=False,
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    (output,) = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, inputs)
    # It appears whole, and last, because it marks the export as done.
    np.savez(path.with_suffix(".part.npz"), allow_pickle=False, output=output, **inputs)
    path.with_suffix(".part.npz").rename(path.with_suffix(".npz"))
