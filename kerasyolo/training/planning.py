"""`kerasyolo.plan`: a family's recipe, fitted to the length of a run, as Keras objects."""

import math
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from kerasyolo.errors import KerasYoloError
from kerasyolo.layers.conv import ClassConv, Conv
from kerasyolo.layers.graph import Graph
from kerasyolo.layers.normalization import BatchNorm
from kerasyolo.models.yolo import YOLO
from kerasyolo.spec import Recipe
from kerasyolo.training.callbacks import KeepBest, RunClock, WeightAverage
from kerasyolo.training.optimizers import ReplicatedAdamW, ReplicatedMuon, ReplicatedSGD
from kerasyolo.training.schedule import WarmupDecay

# Up to this many steps AdamW gets further than the authors' SGD, which suits long runs.
ADAMW_STEPS = 10_000
ADAMW_RATE = 1e-3
FRESH_ADAMW_RATE = 3e-3
ADAMW_DECAY = 0.05
MAX_WARMUP_SHARE, MAX_HOLD_SHARE = 0.1, 0.4
# Muon's rate falls for runs of more updates than this, so that they stray no further in all.
MUON_RATE, MUON_UPDATES = 0.012, 256
# Shares of that rate, for the weights that AdamW moves. Class scores have the most to learn.
KERNEL_PACE, VECTOR_PACE, CLASS_PACE = 0.1, 0.5, 1.5
BACKBONE_PACE = 0.5


@dataclass(frozen=True)
class Plan:
    """Give `optimizer` to `compile` and `callbacks` to `fit`, ahead of any of your own.

    `average` and `best` are two of the callbacks.
    """

    optimizer: keras.optimizers.Optimizer
    callbacks: list[keras.callbacks.Callback]
    average: WeightAverage
    best: KeepBest


def plan(
    model: YOLO,
    train: tf.data.Dataset,
    epochs: int,
    *,
    steps_per_epoch: int | None = None,
    patience: int | None = None,
    accumulate: int | None = None,
    fresh: bool | None = None,
    **changes: Any,
) -> Plan:
    """Plan `epochs` passes over the batches `train`. `changes` are fields of `Recipe`.

    `accumulate` batches make one update, whatever the optimiser and the recipe's `accumulate_to`.
    `fresh` weights, by default those that `is_fresh` finds, get AdamW at a higher rate.
    """
    if accumulate is not None and accumulate < 1:
        raise KerasYoloError(f"accumulate must be at least 1, not {accumulate}")
    if epochs < 1:
        raise KerasYoloError(f"epochs must be at least 1, not {epochs}")
    recipe = replace(model.recipe, **changes)
    steps_per_epoch = steps_per_epoch or _count_batches(train)
    batch_size = train.element_spec[0].shape[0] or len(next(iter(train))[0])
    fresh = is_fresh(model) if fresh is None else fresh
    optimizer = _optimizer(model, recipe, steps_per_epoch, epochs, batch_size, accumulate, fresh)
    optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if w.name != "kernel"])
    model.recipe = replace(model.recipe, adversarial_rate=recipe.adversarial_rate)
    pooled = recipe.cross_batch_norm and optimizer.gradient_accumulation_steps
    for layer in model.layers:
        if isinstance(norm := getattr(layer, "norm", None), BatchNorm):
            norm.pool_over(pooled or 1)
    if recipe.norm_momentum is not None:
        for norm in _norms(model):
            norm.momentum = recipe.norm_momentum
    average, best = WeightAverage(model, recipe.ema_decay, recipe.ema_ramp), KeepBest(patience)
    return Plan(optimizer, [RunClock(), average, best], average, best)


def is_fresh(model: YOLO) -> bool:
    """Whether no part of it has learnt anything, which batch norm's statistics would show."""
    norms = _norms(model)
    return bool(norms) and not any(norm.moving_mean.numpy().any() for norm in norms)


def _norms(model: YOLO) -> list[BatchNorm]:
    return [layer for layer in model._flatten_layers() if isinstance(layer, BatchNorm)]


def _optimizer(
    model: YOLO,
    recipe: Recipe,
    steps_per_epoch: int,
    epochs: int,
    batch_size: int,
    accumulate: int | None,
    fresh: bool,
) -> keras.optimizers.Optimizer:
    steps = steps_per_epoch * epochs
    # A rate given without an optimiser is AdamW's, and a folded network has no kernel for Muon.
    tuning = not fresh and _norms(model) and not recipe.learning_rate
    short = recipe.tuning_optimizer if tuning else "adamw"
    kind = recipe.optimizer or (short if steps <= ADAMW_STEPS else "sgd")
    if kind not in ("adamw", "muon", "sgd"):
        raise KerasYoloError(f"the optimizer is adamw, muon or sgd, not {kind!r}")
    # Keras counts the schedule in updates, and averages the gradients that it accumulates.
    usual = max(1, round(recipe.accumulate_to / batch_size)) if kind == "sgd" else 1
    accumulated = min(accumulate, steps) if accumulate else usual
    warmup = min(recipe.warmup_epochs * steps_per_epoch, MAX_WARMUP_SHARE * steps)

    def schedule(peak: float, hold: float = 0.0) -> WarmupDecay:
        updates, rising = max(1, steps // accumulated), round(warmup / accumulated)
        shape = recipe.schedule, recipe.final_rate_ratio, recipe.drops, hold
        return WarmupDecay(peak, updates, rising, *shape)

    accumulation = {"gradient_accumulation_steps": accumulated if accumulated > 1 else None}
    if kind == "adamw":
        rate = schedule(recipe.learning_rate or (FRESH_ADAMW_RATE if fresh else ADAMW_RATE))
        return ReplicatedAdamW(rate, ADAMW_DECAY, **accumulation)
    if kind == "muon":
        usual_rate = MUON_RATE * math.sqrt(min(1, MUON_UPDATES * accumulated / steps))
        hold = min(recipe.muon_hold_epochs / epochs, MAX_HOLD_SHARE)
        rate = schedule(recipe.learning_rate or usual_rate, hold)
        return _muon(model, recipe, rate, **accumulation)
    return ReplicatedSGD(
        schedule((recipe.learning_rate or recipe.sgd_rate) * recipe.loss_scale),
        momentum=recipe.momentum,
        nesterov=True,
        # The authors' decay passes through the momentum, which Keras's does not.
        weight_decay=recipe.weight_decay / recipe.loss_scale / (1 - recipe.momentum),
        global_clipnorm=recipe.clip_norm and recipe.clip_norm / recipe.loss_scale,
        **accumulation,
    )


def _muon(model: YOLO, recipe: Recipe, rate: WarmupDecay, **options: Any) -> ReplicatedMuon:
    convs = [layer for layer in model._flatten_layers() if isinstance(layer, Conv)]
    paces = {w.path: KERNEL_PACE if w.ndim > 1 else VECTOR_PACE for w in model.trainable_weights}
    orthogonal = [conv.kernel.path for conv in convs if conv.norm and not conv.depthwise]
    paces |= dict.fromkeys(orthogonal, 1.0)
    # A head is any part that gives outputs, be it only for training.
    heads = tuple(name.partition(".")[0] for name in Graph.of(model).outputs)
    for part, pace in ("backbone", BACKBONE_PACE), (heads, recipe.muon_head_pace):
        paces |= {path: pace * paces[path] for path in paces if path.startswith(part)}
    paces |= {w.path: CLASS_PACE for c in convs if isinstance(c, ClassConv) for w in c.weights}
    decay, betas = ADAMW_DECAY * KERNEL_PACE, (recipe.muon_momentum, 0.99)
    return ReplicatedMuon(rate, decay, *betas, orthogonal=orthogonal, paces=paces, **options)


def _count_batches(train: tf.data.Dataset) -> int:
    count = int(train.cardinality())
    if count == tf.data.INFINITE_CARDINALITY:
        raise KerasYoloError("the training batches never end; give steps_per_epoch")
    return count if count >= 0 else sum(1 for _ in train)
