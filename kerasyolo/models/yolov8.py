"""YOLOv8: split blocks, a two-way pyramid and an anchor-free head with distance bins."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kerasyolo.heads.distance import DistanceHead
from kerasyolo.layers.base import Tensor
from kerasyolo.layers.blocks import bottleneck, image_input, pyramid_pooling, split_block
from kerasyolo.layers.conv import ClassConv, Conv, ConvStyle
from kerasyolo.layers.routing import Upsample, concat
from kerasyolo.losses.distance import DistanceLoss
from kerasyolo.losses.task_aligned import TaskAligned
from kerasyolo.models.yolo import YOLO
from kerasyolo.spec import Augmentation, ModelSpec, Recipe, Size

STRIDES = (8, 16, 32)
RECIPE = Recipe(
    loss_scale=64,
    augmentation=Augmentation(
        mixing_ends=0.85, focus=True, full_strength_epochs=100, mosaic_weakening=0.4
    ),
    tuning_optimizer="muon",
    muon_momentum=0.7,
    muon_hold_epochs=4.0,
    muon_head_pace=3.0,
    ema_ramp=5,
    norm_momentum=0.9,
)
OBJECTIVE = DistanceLoss(TaskAligned(min_side=16))

conv = ConvStyle("silu")


@dataclass(frozen=True)
class Scale:
    stem: int
    widest: int
    depth: int

    def widths(self, factor: float = 1.0) -> list[int]:
        """Channels at strides 2, 4, 8, 16 and 32."""
        full = [self.stem, 2 * self.stem, 4 * self.stem, 8 * self.stem, self.widest]
        return [4 * math.ceil(channels * factor / 4) for channels in full]


SCALES = {
    "yolov8n": Scale(16, 256, 1),
    "yolov8s": Scale(32, 512, 1),
    "yolov8m": Scale(48, 576, 2),
    "yolov8l": Scale(64, 512, 3),
    "yolov8x": Scale(80, 640, 3),
}


def build(name: str, classes: tuple[str, ...], width: float = 1.0) -> YOLO:
    widths, depth = SCALES[name].widths(width), SCALES[name].depth
    units = [bottleneck(conv, residual=False)] * depth
    image, pixels = image_input()
    levels = neck(
        backbone(pixels, widths, depth),
        widths[2:],
        lambda x, channels, name: split_block(conv, x, channels, units, name=name),
    )
    head = DistanceHead(len(classes), STRIDES)
    box_width = max(round(64 * width), widths[2] // 4)
    class_width = max(widths[2], min(len(classes), 100))
    maps = []
    for x, stride in zip(levels, STRIDES, strict=True):
        maps.append(box_map(x, box_width, head.bins, f"head.s{stride}.box"))
        x = tower(x, class_width, f"head.s{stride}.class")
        maps.append(class_map(x, len(classes), stride, f"head.s{stride}.class"))
    return YOLO(image, maps, ModelSpec(name, classes, Size(640, 640)), head, OBJECTIVE, RECIPE)


def backbone(x: Tensor, widths: Sequence[int], depth: int) -> list[Tensor]:
    """Features at strides 8, 16 and 32."""
    x = conv(x, widths[0], 3, 2, name="backbone.stem")
    stages = []
    for stride, channels, repeats in zip((4, *STRIDES), widths[1:], (1, 2, 2, 1), strict=True):
        x = conv(x, channels, 3, 2, name=f"backbone.s{stride}.down")
        units = [bottleneck(conv)] * (repeats * depth)
        x = split_block(conv, x, channels, units, name=f"backbone.s{stride}.block")
        stages.append(x)
    return [*stages[1:3], pyramid_pooling(conv, x, name="backbone.pooling")]


def neck(
    features: Sequence[Tensor], widths: Sequence[int], block: Callable[[Tensor, int, str], Tensor]
) -> list[Tensor]:
    """Top down and then bottom up, mixing two levels at a time with `block(x, width, name)`."""
    levels = list(features)
    for index in 1, 0:
        name = f"neck.up{STRIDES[index]}"
        coarser = Upsample(name=f"{name}.upsample")(levels[index + 1])
        mixed = concat([coarser, levels[index]], f"{name}.concat")
        levels[index] = block(mixed, widths[index], f"{name}.block")
    for index in 1, 2:
        name = f"neck.down{STRIDES[index]}"
        finer = conv(levels[index - 1], widths[index - 1], 3, 2, name=f"{name}.down")
        mixed = concat([finer, levels[index]], f"{name}.concat")
        levels[index] = block(mixed, widths[index], f"{name}.block")
    return levels


def tower(x: Tensor, width: int, name: str) -> Tensor:
    return conv(conv(x, width, 3, name=f"{name}.0"), width, 3, name=f"{name}.1")


def box_map(x: Tensor, width: int, bins: int, name: str) -> Tensor:
    return Conv(4 * bins, initial_bias=2.0, name=f"{name}.2")(tower(x, width, name))


def class_map(x: Tensor, classes: int, stride: int, name: str) -> Tensor:
    """Class logits that start by expecting five objects in a 640 x 640 image."""
    prior = math.log(5 / classes / (640 / stride) ** 2)
    return ClassConv(classes, initial_bias=prior, name=f"{name}.2")(x)
