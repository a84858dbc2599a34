from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasyolo
from kerasyolo import KerasYoloError
from kerasyolo.cli import build_app
from kerasyolo.spec import Recipe
from kerasyolo.training.callbacks import KeepBest, WeightAverage
from kerasyolo.training.optimizers import ReplicatedAdamW, ReplicatedSGD
from kerasyolo.training.overrides import with_setting
from kerasyolo.training.planning import MUON_RATE
from kerasyolo.training.schedule import WarmupDecay
from tests.fixtures.make_stored import tiny_model


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("linear", [0.1, 0.55, 0.1]), ("cosine", [0.1, 0.55, 0.1]), ("steps", [0.1, 0.1, 0.01])],
)
def test_schedule(shape, expected):
    schedule = WarmupDecay(1.0, 100, 10, shape, final_ratio=0.1, drops=(0.5, 0.9))
    assert [float(schedule(step)) for step in (0, 50, 100)] == pytest.approx(expected)


def test_a_held_rate_falls_over_the_rest_of_the_run():
    schedule = WarmupDecay(1.0, 100, 10, final_ratio=0.0, hold=0.4)
    assert [float(schedule(step)) for step in (10, 40, 70, 100)] == pytest.approx([1, 1, 0.5, 0])


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_only_kernels_decay(shapes, optimizer):
    model = kerasyolo.load("yolov8n", classes=shapes.classes, size=64, width=0.25)
    batches = shapes.batches("train", model, 4)
    plan = kerasyolo.plan(model, batches, 1, optimizer=optimizer, accumulate_to=1)
    weights = model.trainable_weights[:3] + model.trainable_weights[-2:]
    before = [weight.numpy() for weight in weights]
    plan.optimizer.apply([tf.zeros(weight.shape) for weight in weights], weights)
    moved = [w.name for w, old in zip(weights, before, strict=True) if np.any(w.numpy() != old)]
    assert moved == ["kernel", "kernel"]


@pytest.mark.parametrize("accumulate", [None, 2])
def test_the_fused_adamw_takes_keras_own_steps(accumulate):
    rng = np.random.default_rng(0)
    start, gradients = rng.normal(size=(3, 4)), rng.normal(size=(6, 3, 4)).astype("float32")
    ends = []
    for kind in ReplicatedAdamW, keras.optimizers.AdamW:
        weight = keras.Variable(start, dtype="float32")
        optimizer = kind(WarmupDecay(0.1, 6, 2), 0.3, gradient_accumulation_steps=accumulate)
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)], [weight])
        ends.append(weight.numpy())
    assert abs(ends[1] - start).max() > 0.05
    np.testing.assert_allclose(*ends, atol=1e-5)


def tuned(classes):
    model = tiny_model(("cat", "dog"))
    model(np.full((2, 32, 32, 3), 200), training=True)
    return model.with_classes(classes)


@pytest.mark.parametrize(("name", "pace"), [("down2", 1), ("box.0", 3), ("block.leave", 1)])
def test_muon_moves_a_kernel_alike_in_every_direction_by_a_share_of_its_norm(shapes, name, pace):
    model = tuned(shapes.classes)
    optimizer = kerasyolo.plan(model, shapes.batches("train", model, 4), 1).optimizer
    kernel, optimizer.weight_decay = model.get_layer(name).kernel, 0.0
    before, rng = kernel.numpy(), np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=before[..., 0].size * 2).reshape(-1, 2), False)
    right = np.pad(right, [(0, 0), (0, before.shape[-1] - 2)])
    gradient = (left * [1e-4, 1e-6]) @ right
    optimizer.apply([tf.constant(gradient.reshape(before.shape), "float32")], [kernel])
    moved = left.T @ (before - kernel.numpy()).reshape(gradient.shape) @ right.T
    length = pace * MUON_RATE * np.linalg.norm(before) / np.sqrt(min(gradient.shape))
    assert moved / length == pytest.approx(np.eye(2), abs=0.33)


def test_only_a_short_run_from_trained_weights_gets_muon(shapes, tmp_path):
    def chosen(model, epochs=1, **changes):
        return kerasyolo.plan(model, shapes.batches("train", model, 4), epochs, **changes).optimizer

    model = tuned(shapes.classes)
    assert type(chosen(tiny_model(shapes.classes))) is ReplicatedAdamW
    assert type(chosen(model, learning_rate=1e-3)) is ReplicatedAdamW
    assert type(chosen(model, 10_000)) is ReplicatedSGD
    model.compile(chosen(model))
    model.train_on_batch(*next(iter(shapes.batches("train", model, 4))))
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras").optimizer
    assert again.get_config() == model.optimizer.get_config()
    assert "down2/kernel" in again.orthogonal


@pytest.mark.parametrize(("name", "heads"), [("yolov8n", ["head"]), ("yolo26n", ["head", "many"])])
def test_muon_is_fastest_in_the_heads_and_holds_its_rate_for_a_few_epochs(shapes, name, heads):
    model = kerasyolo.load(name, classes=shapes.classes, size=64, width=0.25)
    batches = shapes.batches("train", model, 4)
    plans = [kerasyolo.plan(model, batches, epochs, fresh=False) for epochs in (2, 10, 40)]
    rates = [plan.optimizer.get_config()["learning_rate"]["config"] for plan in plans]
    assert [rate["hold"] for rate in rates] == [0.4, 0.4, 0.1]
    optimizer = plans[0].optimizer
    paces = {(path.split(".")[0], optimizer.paces[path]) for path in optimizer.orthogonal}
    assert paces == {("backbone", 0.5), ("neck", 1), *((head, 3) for head in heads)}


def test_a_recipe_sets_the_pace_of_batch_norm_statistics_but_not_the_saved_one(shapes, tmp_path):
    model = tiny_model(shapes.classes)
    batches = shapes.batches("train", model, 4)
    kerasyolo.plan(model, batches, 1, norm_momentum=0.0)
    images, means = next(iter(batches))[0], []
    for _ in range(2):
        model(images, training=True)
        means.append(model.get_layer("down2").norm.moving_mean.numpy())
    assert means[0].any()
    np.testing.assert_array_equal(*means)
    model.save(tmp_path / "model.keras")
    assert kerasyolo.load(tmp_path / "model.keras").get_layer("down2").norm.momentum == 0.97


def toy():
    model = keras.Sequential([keras.Input((2,)), keras.layers.BatchNormalization(momentum=0.5)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model, np.random.default_rng(0).normal(3, 2, (12, 2))


@pytest.mark.parametrize("ramp", [5, 9])
def test_the_average_covers_batch_norm_statistics_and_training_goes_on_from_raw_weights(ramp):
    (plain, x), (averaged, _), raw = toy(), toy(), []
    record = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: raw.append(plain.get_weights())
    )
    options = {"batch_size": 4, "epochs": 2, "shuffle": False, "verbose": 0}
    plain.fit(x, x, callbacks=[record], **options)
    averaged.fit(x, x, callbacks=[WeightAverage(averaged, 0.3, ramp)], **options)
    expected = np.array(raw[0])
    for step, weights in enumerate(raw):
        decay = min(0.3, step / (step + ramp))
        expected = decay * expected + (1 - decay) * np.array(weights)
    np.testing.assert_allclose(averaged.get_weights(), expected, rtol=1e-5)


def test_fit_ends_with_the_best_weights_once_patience_runs_out():
    (model, x), seen = toy(), []

    def judge(epoch, logs):
        logs["val_ap"] = [0.1, 0.5, 0.4, 0.3, 0.9][epoch]
        seen.append(model.get_weights())

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=judge), KeepBest(patience=2)]
    model.fit(x, x, epochs=5, callbacks=callbacks, verbose=0)
    assert len(seen) == 4
    np.testing.assert_array_equal(model.get_weights(), seen[1])


def test_divergence_stops_and_keeps_good_weights():
    model, x = toy()
    with pytest.raises(KerasYoloError, match="no longer finite"):
        model.fit(x, x * np.inf, callbacks=[KeepBest()], verbose=0)
    assert np.isfinite(model.get_weights()).all()


def test_settings_by_name():
    recipe = Recipe()
    for name, text in [("flip_horizontal", "0"), ("optimizer", "SGD"), ("sizes", "320, 416")]:
        recipe = with_setting(recipe, name, text)
    assert (recipe.augmentation.flip_horizontal, recipe.optimizer) == (0, "sgd")
    assert recipe.augmentation.sizes == (320, 416)


@pytest.mark.parametrize(
    ("name", "text"), [("mosiac", "1"), ("mosaic", "50"), ("schedule", "up"), ("sgd_rate", "nan")]
)
def test_bad_settings_are_refused(name, text):
    with pytest.raises(KerasYoloError, match=name):
        with_setting(Recipe(), name, text)


def test_the_library_trains_exactly_as_the_command_does(shapes, tmp_path):
    start = Path(__file__).parents[1] / "fixtures" / "stored" / "version1" / "float.keras"
    data = shapes.samples("train")[0].path.parents[2]
    command = ["train", start, "--data", data, "--epochs", 3, "--out", tmp_path, "--float32"]
    assert not build_app()([*map(str, command)], standalone_mode=False)

    model = kerasyolo.load(start, classes=shapes.classes)
    train, val = shapes.batches("train", model), shapes.batches("val", model)
    plan = kerasyolo.plan(model, train, epochs=3)
    model.compile(optimizer=plan.optimizer)
    model.fit(train, validation_data=val, epochs=3, callbacks=plan.callbacks, verbose=0)
    commanded = kerasyolo.load(tmp_path / "best.keras").get_weights()
    for ours, theirs in zip(model.get_weights(), commanded, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
