"""A torchvision model through torch.compile, which finds the backend with no import."""

import torch
import torchvision

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torchvision.models.resnet18().eval().to(device)
images = torch.randn(1, 3, 224, 224, device=device)
with torch.no_grad():
    scores = torch.compile(model, backend="kernway")(images)
    print("largest difference from eager:", (scores - model(images)).abs().max().item())
