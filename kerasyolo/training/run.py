"""`kerasyolo train` as a function: `fit` under a plan, with its results kept in a folder."""

import hashlib
import math
import os
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from kerasyolo.console import note
from kerasyolo.data.dataset import Dataset
from kerasyolo.errors import KerasYoloError
from kerasyolo.layers.graph import Graph
from kerasyolo.layers.routing import Upsample
from kerasyolo.models.yolo import YOLO
from kerasyolo.spec import Augmentation, Recipe
from kerasyolo.training.devices import Devices
from kerasyolo.training.folder import BEST, Record, earlier_state, require_same_run
from kerasyolo.training.planning import is_fresh, plan
from kerasyolo.training.reporting import ProgressReport


def train(
    model: YOLO,
    data: Dataset,
    folder: str | Path,
    *,
    epochs: int,
    batch_size: int = 16,
    seed: int = 0,
    resume: bool = False,
    tensorboard: bool = False,
    devices: Devices | None = None,
    **changes: Any,
) -> YOLO:
    """Train `model` and leave it with its best weights. `changes` go to `plan`.

    `batch_size` counts the images of a step on all `devices` together.
    """
    if not data.labelled:
        raise KerasYoloError("training needs labels, and only images were found")
    folder, devices = Path(folder), devices or Devices.find()
    state = earlier_state(folder, resume)
    if state:
        model.recipe = _as_begun(model.recipe, state.settings)
    settings = _settings(model, data, epochs=epochs, batch=batch_size, seed=seed, **changes)
    if state:
        require_same_run(folder, state, settings)
    done = len(state.history) if state else 0
    # A run may be resumed by naming its own last.keras, which no longer shows how it began.
    settings = state.settings if state else {**settings, "fresh": is_fresh(model)}

    with devices.scope():
        trainee = devices.place(model)
        batches = partial(data.batches, "train", trainee, seed=seed)
        whole = batches(batch_size)
        spread = devices.spread(batches, batch_size) if devices.strategy else whole
        planned = plan(trainee, whole, epochs, fresh=settings.get("fresh", False), **changes)
        policies = {layer.dtype_policy.name for layer in trainee.layers}
        scaled = keras.optimizers.LossScaleOptimizer if "mixed_float16" in policies else None
        trainee.compile(scaled(planned.optimizer) if scaled else planned.optimizer)
        if state:
            state.restore(trainee, planned)
        if devices.workers > 1 and not devices.agree(_fingerprint(trainee, settings, done)):
            raise KerasYoloError(
                "the workers differ in their settings, data or weights; give all the same command, "
                "and to resume, the same run folder"
            )
    precision = "".join(f" in {policy}" for policy in policies - {"float32"})
    note(
        f"Training {model.name} at {model.spec.size} on {devices.describe()}{precision}, "
        f"into {folder}"
    )
    records = []
    if devices.worker == 0:
        folder.mkdir(parents=True, exist_ok=True)
        records.append(Record(trainee, planned, folder, settings, tensorboard))
        if resume:
            records[0].go_on_from(state)

    if state and state.finished:
        note(f"This run has already finished, after {done} epochs.")
    else:
        if resume:
            note(f"Resuming with epoch {done + 1} of {epochs}.")
        try:
            with devices.scope(), ProgressReport(steps=len(whole)) as report:
                trainee.fit(
                    spread,
                    validation_data=data.batches("val", trainee, batch_size),
                    epochs=epochs,
                    initial_epoch=done,
                    callbacks=[*planned.callbacks, *records, report],
                    shuffle=False,
                    verbose=0,
                )
        except BaseException:
            for record in records:
                _sign_off(record)
            raise
    for record in records:
        record.draw_curves()
    with devices.scope():
        devices.agree("finished")  # A worker that left early would count as lost.
    model.set_weights(planned.best.weights)
    model.spec = replace(model.spec, trained=True)
    score = 100 * planned.best.score
    note(f"The best weights, at {score:.1f} validation AP, are in {folder / BEST}")
    return model


def freeze_backbone(model: YOLO) -> None:
    """Hold the layers named as backbone, or in a network without names all before its pyramid."""
    frozen = [layer for layer in model.layers if layer.name.startswith("backbone")]
    upsampling = [layer.name for layer in model.layers if isinstance(layer, Upsample)]
    if not frozen and not upsampling:
        raise KerasYoloError(f"{model.name} has no distinct backbone to freeze")
    before = Graph.of(model).ending_at((*upsampling[:1],)).steps
    for layer in frozen or [step.layer for step in before]:
        layer.trainable = False


def _settings(model: YOLO, data: Dataset, **options: Any) -> dict[str, Any]:
    """What must stay the same for a resumed run to be the same run."""
    training, validation = data.for_training()
    names = b"/".join(os.fsencode(sample.path.name) for sample in (*training, *validation))
    return {
        "the list of classes": model.spec.classes,
        "the head": model.head.get_config(),
        "size": str(model.spec.size),
        **asdict(model.spec.resize),
        "the count of trainable weights": sum(math.prod(w.shape) for w in model.trainable_weights),
        "the count of training images": len(training),
        "the count of validation images": len(validation),
        "the checksum of the images' names": hashlib.sha256(names).hexdigest()[:8],
        **_flat(model.recipe),
        "patience": None,
        "accumulate": None,
        **options,
    }


def _flat(recipe: Recipe) -> dict[str, Any]:
    config = recipe.get_config()
    return {**config.pop("augmentation"), **config}


def _as_begun(recipe: Recipe, settings: dict[str, Any]) -> Recipe:
    """The run's own recipe, if it lacks a setting and so comes from an earlier release.

    That release's families had other defaults, so the same command no longer gives the same
    recipe. A setting that is newer than the run takes its default, which is how the run behaved.
    """
    if _flat(recipe).keys() <= settings.keys():
        return recipe

    def stored(kind: type) -> dict[str, Any]:
        return {each.name: settings[each.name] for each in fields(kind) if each.name in settings}

    begun = Recipe.from_config({**stored(Recipe), "augmentation": stored(Augmentation)})
    if begun != recipe:
        note("This run began with an earlier release, and keeps the recipe that it had then.")
    return begun


def _fingerprint(model: YOLO, settings: dict[str, Any], done: int) -> str:
    weights = hashlib.sha256(b"".join(array.tobytes() for array in model.get_weights()))
    return f"{settings} {done} {weights.hexdigest()}"


def _sign_off(record: Record) -> None:
    if record.rows:
        note(f"{record.folder} holds the run up to epoch {len(record.rows)}; --resume goes on.")
        with suppress(OSError):  # The disk may be full, which is the error to report.
            record.draw_curves()
