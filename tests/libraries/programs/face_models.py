"""Small networks with the ports by which insightface knows a detector and a recognizer.

Their weights are seeded random numbers, so the faces that they find mean nothing.
"""

import torch
from torch import nn

ANCHORS = 2
# In strides from an anchor: the four sides of a box, then the eyes, nose and corners of the mouth.
BOX = [3, 4, 3, 4]
LANDMARKS = [-1, -1, 1, -1, 0, 0, -0.8, 1.2, 0.8, 1.2]


def unit(inputs, outputs, size, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=1.0), nn.PReLU(outputs))


def stage(inputs, outputs):
    """Halves the image with two depthwise separable convolutions."""
    return nn.Sequential(
        unit(inputs, inputs, 3, 2, inputs),
        unit(inputs, outputs, 1),
        unit(outputs, outputs, 3, 1, outputs),
        unit(outputs, outputs, 1),
    )


class Detector(nn.Module):
    """Gives scores, boxes and landmarks at strides of 8, 16 and 32, as SCRFD does."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 16, 3, 2), stage(16, 64))
        self.stages = nn.ModuleList(stage(64, 64) for _ in range(3))
        self.heads = nn.ModuleList()
        for typical in [-1], BOX, LANDMARKS:
            self.heads.append(nn.Conv2d(64, ANCHORS * len(typical), 3, padding=1))
            self.heads[-1].bias.data = torch.tensor(typical * ANCHORS, dtype=torch.float32)

    def forward(self, image):
        levels = [self.stem(image)]
        for layers in self.stages:
            levels.append(layers(levels[-1]))
        outputs = [
            head(level).permute(0, 2, 3, 1).reshape(-1, head.out_channels // ANCHORS)
            for head in self.heads
            for level in levels[1:]
        ]
        return [scores.sigmoid() for scores in outputs[:3]] + outputs[3:]


def recognizer():
    layers = [unit(3, 64, 3, 2), stage(64, 128), stage(128, 256), stage(256, 256)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256 * 7 * 7, 512))


def export(folder, image):
    """The normalizations take their statistics from the image, which is scaled to [-1, 1]."""
    torch.manual_seed(0)
    pixels = torch.from_numpy(image).permute(2, 0, 1)[None] / 127.5 - 1
    for name, model, size, open_axes in (
        ("detector", Detector(), 640, {2: "height", 3: "width"}),
        ("recognizer", recognizer(), 112, {0: "batch"}),
    ):
        example = nn.functional.interpolate(pixels, (size, size))
        model.train()(example)
        options = {"input_names": ["image"], "dynamic_axes": {"image": open_axes}, "dynamo": False}
        torch.onnx.export(model.eval(), (example,), folder / f"{name}.onnx", **options)
