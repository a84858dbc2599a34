"""The callbacks that carry out a recipe."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasyolo.console import note
from kerasyolo.errors import KerasYoloError

Logs = dict[str, Any]


class RunClock(keras.callbacks.Callback):
    """Tells the input pipeline and the loss how far the run has come."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        epochs = self.params["epochs"]
        self.model.clock.epoch, self.model.clock.epochs = epoch, epochs
        self.model.set_progress(epoch / max(epochs - 1, 1))

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.model.clock.epoch = None


class WeightAverage(keras.callbacks.Callback):
    """An exponential moving average of all weights, batch-norm statistics included.

    It looks back over one in `ramp` + 1 of the steps so far, up to the limit that `decay` sets. The
    model holds the average from the end of an epoch's steps until the next begins, so that is what
    validation scores, checkpoints save and `fit` leaves behind.
    """

    def __init__(self, model: keras.Model, decay: float, ramp: int = 9) -> None:
        super().__init__()
        self.decay, self.ramp = decay, ramp
        self.live = [w.value for w in model.weights if keras.backend.is_float_dtype(w.dtype)]
        self.spare = [tf.Variable(weight.numpy(), trainable=False) for weight in self.live]
        self.steps = 0
        self.swapped = False
        self._update = tf.function(self._move_average, autograph=False)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._hold_average(False)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._update(tf.constant(1 - min(self.decay, self.steps / (self.steps + self.ramp))))
        self.steps += 1

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._hold_average(True)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._hold_average(True)

    def _move_average(self, share: tf.Tensor) -> None:
        for average, weight in zip(self.spare, self.live, strict=True):
            average.assign_add(share * (weight - average))

    def _hold_average(self, wanted: bool) -> None:
        if wanted != self.swapped and self.steps:
            for spare, weight in zip(self.spare, self.live, strict=True):
                held = weight.numpy()
                weight.assign(spare.numpy())
                spare.assign(held)
            self.swapped = wanted


class KeepBest(keras.callbacks.Callback):
    """Ends `fit` with the weights of the best validation AP, after `patience` epochs without one.

    `score` is what the starting weights scored. If the loss or a weight stops being finite, it
    restores the best weights and raises, before any later callback can save.
    """

    def __init__(
        self, patience: int | None = None, monitor: str = "val_ap", score: float = -math.inf
    ) -> None:
        super().__init__()
        self.patience, self.monitor = patience, monitor
        self.score, self.epoch = score, -1
        self.weights: list[np.ndarray] = []

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.weights = self.weights or self.model.get_weights()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if logs and not np.isfinite(logs["loss"]).all():
            self._give_up("the loss")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        # A step's loss comes before its update, and batch norm's statistics are no part of it.
        weights = self.model.get_weights()
        if not all(np.isfinite(weight).all() for weight in weights):
            self._give_up("a weight")
        # A tie goes to the later epoch, so without validation the best is the last.
        score = float((logs or {}).get(self.monitor, self.score))
        if score >= self.score:
            self.score, self.epoch, self.weights = score, epoch, weights
        elif self.patience is not None and epoch - self.epoch >= self.patience:
            note(f"Stopping: validation AP has not risen since epoch {self.epoch + 1}.")
            self.model.stop_training = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.model.set_weights(self.weights)

    def _give_up(self, culprit: str) -> None:
        self.model.set_weights(self.weights)
        raise KerasYoloError(
            f"{culprit} is no longer finite, so training stopped and the last good weights "
            "were kept; try a lower learning rate"
        )
