"""What a detector needs besides its weights. A spec travels inside every saved or exported file."""

import math
import re
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple

from kerasyolo.errors import KerasYoloError
from kerasyolo.settings import Settings

FORMAT_VERSION = 1
MAX_SIDE = 8192
MAX_DETECTIONS = 300
SCORE_FLOOR = 0.001
DEFAULT_CONFIDENCE = 0.25


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def parse(cls, size: "SizeLike") -> "Size":
        """Accept `640`, `"640"`, `"640x384"` or `(640, 384)`, always width first."""
        text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\u00d7*,]\s*(\d{1,9})\s*)?", text)
        if not match:
            raise KerasYoloError(f"{text!r} is not a size; write 640, or 640x384 (width first)")
        parsed = cls(int(match[1]), int(match[2] or match[1]))
        if not 0 < min(parsed) <= max(parsed) <= MAX_SIDE:
            raise KerasYoloError(f"size {parsed} is out of range; each side is 1 to {MAX_SIDE}")
        return parsed

    def scaled(self, ratio: float, stride: int) -> "Size":
        """Each side times `ratio`, at the nearest multiple of `stride`."""
        return Size(*(max(1, round(side * ratio / stride)) * stride for side in self))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


SizeLike = int | str | tuple[int, int]


@dataclass(frozen=True)
class Resize:
    """How an image is brought to the input size: letterboxed on `fill`, or stretched."""

    letterbox: bool = True
    fill: int = 114
    interpolation: Literal["bilinear", "bicubic", "aligned-corners"] = "bilinear"


@dataclass(frozen=True)
class Suppression:
    """How overlapping boxes of one class are thinned out.

    `beta` is the exponent of DIoU's distance term. With `multi_label` a box competes once for each
    class; without, only for its best.
    """

    kind: Literal["greedy", "diou", "matrix", "none"] = "greedy"
    iou: float = 0.7
    beta: float = 0.6
    multi_label: bool = False


@dataclass(frozen=True)
class ModelSpec:
    """`licence` is that of the published weights the model descends from, if any."""

    architecture: str
    classes: tuple[str, ...]
    size: Size
    resize: Resize = Resize()
    suppression: Suppression = Suppression()
    licence: str | None = None
    trained: bool = False

    def to_dict(self) -> dict[str, Any]:
        lists = {"classes": list(self.classes), "size": list(self.size)}
        return {"format_version": FORMAT_VERSION, **asdict(self), **lists}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelSpec":
        fields = dict(stored)
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise KerasYoloError(
                f"the file has format version {version} and this release reads up to "
                f"{FORMAT_VERSION}; upgrade kerasyolo"
            )
        fields["classes"] = tuple(fields["classes"])
        fields["size"] = Size.parse(fields["size"])
        fields["resize"] = Resize(**fields["resize"])
        fields["suppression"] = Suppression(**fields["suppression"])
        return cls(**fields)


@dataclass(frozen=True)
class Augmentation(Settings):
    """Training-time changes to images. The mixings and the flips are probabilities.

    `scale` and `translate` are fractions either way; `hue`, `saturation` and `value` are gains.
    Mosaic, mixup and CutMix stop once the share `mixing_ends` of the epochs has passed. With
    `sizes`, the input size is drawn from that list anew every `resize_every` batches.

    With `focus`, each tile of a mosaic frames an object, and rare classes are chosen more often.
    A run shorter than `full_strength_epochs` gets weaker changes of zoom and colour, and the
    shortest loses up to the share `mosaic_weakening` of its mosaics.
    """

    mosaic: float = 1.0
    mixup: float = 0.0
    cutmix: float = 0.0
    mixing_ends: float = 0.7
    scale: float = 0.5
    translate: float = 0.1
    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4
    flip_horizontal: float = 0.5
    flip_vertical: float = 0.0
    sizes: tuple[SizeLike, ...] = ()
    resize_every: int = 10
    focus: bool = False
    full_strength_epochs: float = 0.0
    mosaic_weakening: float = 0.0

    def strength_for(self, epochs: int) -> float:
        """Variety pays only once a network has seen each image often enough to memorise it."""
        return math.sqrt(epochs / max(self.full_strength_epochs, epochs))

    def weakened(self, strength: float) -> "Augmentation":
        names = "scale", "hue", "saturation", "value"
        weaker = {name: getattr(self, name) * strength for name in names}
        mosaic = self.mosaic * (1 - self.mosaic_weakening * (1 - strength))
        return replace(self, mosaic=mosaic, **weaker)

    def gentle(self) -> "Augmentation":
        """Without mixing or other sizes, and half as strong: images close to those deployed on."""
        return replace(self.weakened(0.5), mosaic=0.0, mixup=0.0, cutmix=0.0, sizes=())


@dataclass(frozen=True)
class Recipe(Settings):
    """How a family trains.

    `sgd_rate`, `momentum`, `weight_decay` and `clip_norm` are the authors' figures for SGD on a
    loss `loss_scale` times ours. By default a long run uses that, and a short one AdamW, or
    `tuning_optimizer` if it starts from trained weights. The `steps` schedule divides the rate by
    ten at each of `drops`, which are shares of the run. `accumulate_to` is the batch size to reach
    by summing gradients, on runs long enough for SGD.

    Muon's rate begins to fall after `muon_hold_epochs`, and it moves the head `muon_head_pace`
    times as fast as the neck. The weights' average looks back over one step in every `ema_ramp`
    + 1 so far. `norm_momentum` replaces that of every batch norm's moving statistics.

    With `cross_batch_norm` (CmBN), batch norm pools its statistics over those summed batches.
    `adversarial_rate` turns on self-adversarial training; Darknet suggests 0.05 to 1.
    """

    optimizer: Literal["adamw", "muon", "sgd"] | None = None
    learning_rate: float | None = None
    sgd_rate: float = 0.01
    loss_scale: float = 1.0
    drops: tuple[float, ...] = (0.8, 0.9)
    accumulate_to: int = 64
    final_rate_ratio: float = 0.01
    schedule: Literal["linear", "cosine", "steps"] = "linear"
    warmup_epochs: float = 3.0
    momentum: float = 0.937
    weight_decay: float = 5e-4
    clip_norm: float | None = 10.0
    ema_decay: float = 0.9999
    cross_batch_norm: bool = False
    adversarial_rate: float = 0.0
    augmentation: Augmentation = Augmentation()
    tuning_optimizer: Literal["adamw", "muon"] = "adamw"
    muon_momentum: float = 0.85
    muon_hold_epochs: float = 0.0
    muon_head_pace: float = 1.0
    ema_ramp: int = 9
    norm_momentum: float | None = None


@dataclass
class Clock:
    """Where a planned run stands, so that the input pipeline can follow it.

    `epoch` counts from 0, and is None while no plan is running.
    """

    epoch: int | None = None
    epochs: int = 1
