#!/usr/bin/env python3
"""Train a small digit classifier and write digits.onnx and zero_to_nine.npz beside this script.

Needs torch, onnx and pillow, and takes some seconds. The script draws its own digits, as shaky pen strokes.
The ten sample images show 0 to 9 in order, and are not in the training set.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image, ImageDraw
from torch import nn

SIDE = 16
OVERSAMPLING = 4
TRAINING_IMAGES = 6000
EPOCHS = 4
BATCH = 64

# The path of the pen for each digit: x, y pairs in a box 4 wide and 8 high.
STROKES = [
    [2, 0, 0.5, 1, 0, 4, 0.5, 7, 2, 8, 3.5, 7, 4, 4, 3.5, 1, 2, 0],
    [1, 1.5, 2.3, 0, 2.3, 8],
    [0, 1.5, 2, 0, 3.7, 1, 3.7, 3, 0, 8, 4, 8],
    [0, 1, 2, 0, 3.7, 1.7, 1.5, 3.8, 4, 5.7, 2.3, 8, 0, 7],
    [3, 8, 3, 0, 0, 5.5, 4.3, 5.5],
    [4, 0, 0.5, 0, 0.2, 3.5, 2.7, 3.2, 4, 5.5, 2.5, 8, 0, 7.3],
    [3.3, 0, 1, 1.7, 0, 5.5, 1.7, 8, 3.7, 7, 3.7, 4.7, 2, 3.8, 0.2, 5],
    [0, 0, 4, 0, 1.5, 8],
    [2, 0, 0.3, 1.7, 2, 3.8, 4, 6, 2, 8, 0, 6, 2, 3.8, 3.7, 1.7, 2, 0],
    [3.8, 3, 2, 4.2, 0.3, 3.3, 0.3, 1, 2.3, 0, 4, 2.5, 3, 6.3, 0.7, 8],
]


def draw(digit: int, rng: np.random.Generator) -> npt.NDArray[np.float32]:
    """One image, white on black, with a random slant, size, place and pen."""
    points = np.reshape(STROKES[digit], (-1, 2)) - (2, 4)
    points = points + rng.normal(0, 0.25, points.shape)
    warp = np.diag(rng.uniform((1.3, 1.15), (2.1, 1.55))) + rng.normal(0, 0.15, (2, 2))
    points = (points @ warp + SIDE / 2 + rng.normal(0, 0.7, 2)) * OVERSAMPLING
    image = Image.new("L", (SIDE * OVERSAMPLING, SIDE * OVERSAMPLING))
    ImageDraw.Draw(image).line(points.ravel().tolist(), fill=255, width=int(rng.integers(4, 9)), joint="curve")
    pixels = np.asarray(image.reduce(OVERSAMPLING)) / 255 + rng.normal(0, 0.05, (SIDE, SIDE))
    return np.asarray(pixels.clip(0, 1)[None], np.float32)


def draw_many(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    rng, labels = np.random.default_rng(seed), torch.arange(count) % 10
    return torch.from_numpy(np.stack([draw(int(label), rng) for label in labels])), labels


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * (SIDE // 4) ** 2, 10))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        odds = self.logits(images).softmax(1)
        return odds.argmax(1), odds.amax(1)


def train() -> Classifier:
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    images, labels = draw_many(TRAINING_IMAGES, seed=0)
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.logits(images[batch]), labels[batch], label_smoothing=0.02).backward()
            optimizer.step()
    model.eval()
    return model


def main() -> None:
    folder, model = Path(__file__).parent, train()
    images, labels = draw_many(1000, seed=1)
    print(f"right on {(model(images)[0] == labels).float().mean():.1%} of {len(labels)} unseen images")
    np.savez_compressed(folder / "zero_to_nine.npz", images=images[:10].numpy())
    torch.onnx.export(
        model,
        (images[:10],),
        str(folder / "digits.onnx"),
        input_names=["images"],
        output_names=["digit", "confidence"],
        dynamic_axes={name: {0: "batch"} for name in ("images", "digit", "confidence")},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
