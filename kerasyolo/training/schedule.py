"""The learning rate over a run."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasyolo.layers.base import Tensor, serializable


@serializable
class WarmupDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A linear rise over `warmup` steps, times a decay from `peak` over all `steps`.

    `shape` is "linear" or "cosine", down to `final_ratio`, or "steps": a tenth at each of `drops`.
    The first two begin to fall once the share `hold` of the steps has passed.
    """

    def __init__(
        self,
        peak: float,
        steps: int,
        warmup: int,
        shape: str = "linear",
        final_ratio: float = 0.01,
        drops: Sequence[float] = (),
        hold: float = 0.0,
    ) -> None:
        self.peak, self.steps, self.warmup, self.hold = peak, steps, warmup, hold
        self.shape, self.final_ratio, self.drops = shape, final_ratio, list(drops)

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        done = ops.minimum(step / self.steps, 1.0)
        if self.shape == "steps":
            decay = 0.1 ** sum(ops.cast(done >= drop, "float32") for drop in self.drops)
        else:
            done = ops.relu(done - self.hold) / (1 - self.hold)
            left = (1 + ops.cos(math.pi * done)) / 2 if self.shape == "cosine" else 1 - done
            decay = self.final_ratio + (1 - self.final_ratio) * left
        return self.peak * decay * ops.minimum((step + 1) / max(self.warmup, 1), 1.0)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))
