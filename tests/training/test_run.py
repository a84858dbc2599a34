"""`kerasyolo train`: its folder, resuming, and several devices."""

import csv
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from typer.testing import CliRunner

import kerasyolo
from kerasyolo import KerasYoloError
from kerasyolo.cli import build_app
from kerasyolo.data.shapes import write_shapes_dataset
from kerasyolo.training import run, state
from kerasyolo.training.callbacks import KeepBest, RunClock
from kerasyolo.training.devices import Devices, fastest_policy
from kerasyolo.training.folder import latest_run
from tests.test_stored_files import STORED
from tests.training import tiny_runs

FILES = {"best.keras", "last.keras", "state.npz", "history.csv", "curves.png"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = write_shapes_dataset(tmp_path_factory.mktemp("tiny"), 8, 4, size=32).parent
    (folder / "tiny.cfg").write_text(tiny_runs.CFG)
    return folder


@pytest.fixture(scope="module")
def data(inputs):
    return kerasyolo.open_dataset(inputs / "data.yaml")


@pytest.fixture(scope="module")
def command(inputs):
    """Epochs of two steps and updates of three, so that an epoch ends with gradients pending."""
    options = "--epochs 5 --batch 4 --accumulate 3 --learning-rate 0.05 --set cross_batch_norm=1"
    return ["train", f"{inputs}/tiny.cfg", "--data", f"{inputs}/data.yaml", *options.split()]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert invoke(*command, "--out", out, "--tensorboard").exit_code == 0
    return out


def invoke(*arguments):
    return CliRunner().invoke(build_app(), [*map(str, arguments)], catch_exceptions=False)


def start(*arguments, **options):
    program = [sys.executable, tiny_runs.__file__, *map(str, arguments)]
    return subprocess.Popen(program, stderr=subprocess.PIPE, text=True, **options)


def finish(*processes):
    """Their exit statuses, and all that they said."""
    try:
        said = "".join(process.communicate(timeout=300)[1] for process in processes)
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], said


def weights(path):
    return np.concatenate([weight.ravel() for weight in kerasyolo.load(path).get_weights()])


def figures(folder):
    with (folder / "history.csv").open() as file:
        return [
            {k: float(v) for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)
        ]


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(
    command, unbroken, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert finish(start("killed", *command))[0] == [-signal.SIGKILL]
    out = tmp_path / "saved_models" / "tiny"
    assert len(figures(out)) == 2
    assert any(out.glob(".partial-*"))
    said = invoke(*command, "--resume").output
    assert "Epoch 3/5" in said
    assert "Epoch 2/5" not in said
    assert names(out) == FILES
    assert figures(out) == figures(unbroken)
    for name in "best.keras", "last.keras":
        np.testing.assert_array_equal(weights(out / name), weights(unbroken / name))


def test_a_run_stored_in_format_1_goes_on_as_its_own_release_would_have(inputs, tmp_path):
    out = shutil.copytree(STORED / "version1" / "run", tmp_path / "run")
    options = "--data", inputs / "data.yaml", "--epochs", 4, "--batch", 4, "--out", out
    assert invoke("train", inputs / "tiny.cfg", *options, "--resume", "--float32").exit_code == 0
    losses = [row["val_loss"] for row in figures(out)]
    assert losses == pytest.approx([33.7108, 33.6888, 33.6723, 33.6552], abs=2e-3)


def test_a_later_recipe_does_not_reach_a_run_of_an_earlier_release(inputs, data, tmp_path):
    out = shutil.copytree(STORED / "version1" / "run", tmp_path / "run")
    model = kerasyolo.load(inputs / "tiny.cfg", classes=data.classes)
    old = model.recipe
    later = replace(old.augmentation, full_strength_epochs=99, mosaic=0.7)
    model.recipe = replace(old, augmentation=later, ema_ramp=2)
    run.train(model, data, out, epochs=4, batch_size=4, resume=True, devices=Devices())
    assert model.recipe == old
    assert "full_strength_epochs" not in state.State.read(out / "state.npz").settings


def test_a_run_resumed_from_its_own_file_keeps_the_plan_it_began_with(inputs, tmp_path):
    options = "--data", inputs / "data.yaml", "--epochs", 3, "--batch", 4, "--out", tmp_path
    assert finish(start("killed", "train", inputs / "tiny.cfg", *options))[0] == [-signal.SIGKILL]
    assert invoke("train", tmp_path / "last.keras", *options, "--resume").exit_code == 0
    assert [row["learning_rate"] for row in figures(tmp_path)] == [pytest.approx(3e-3)] * 3


def test_a_program_that_fails_inside_fit_exits_cleanly(inputs):
    statuses, said = finish(start("failing_fit", inputs))
    assert statuses == [1], said
    assert "ZeroDivisionError" in said


def test_a_full_disk_is_reported_and_spoils_nothing(command, unbroken, tmp_path):
    kept = state.State.read(unbroken / "state.npz")
    replace(kept, history=kept.history[:4], finished=False).write(tmp_path / "state.npz")
    before, limits = (
        (tmp_path / "state.npz").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    savez = np.savez

    def fill_disk(*arguments, **arrays):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            savez(*arguments, **arrays)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "savez", fill_disk)
        result = invoke(*command, "--out", tmp_path, "--resume")
    assert result.exit_code == 1
    assert "up to epoch 4; --resume goes on" in result.output
    assert "cannot be written: File too large" in result.output
    assert (tmp_path / "state.npz").read_bytes() == before
    assert names(tmp_path) == FILES
    assert len(figures(tmp_path)) == 4


def test_a_finished_run_trains_no_further_and_regains_its_files(command, unbroken, tmp_path):
    shutil.copy(unbroken / "state.npz", tmp_path)
    said = invoke(*command, "--out", tmp_path, "--resume").output
    assert "already finished" in said
    assert "Epoch" not in said
    assert names(tmp_path) == FILES
    np.testing.assert_array_equal(
        weights(tmp_path / "best.keras"), weights(unbroken / "best.keras")
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "holds an earlier run; add --resume"),
        ("--resume --epochs 9", "epochs was 5 and is now 9"),
        ("--resume --set mosaic=0.25", "mosaic was 0.0 and is now 0.25"),
        ("--resume --size 64", 'size was "32x32" and is now "64x64"'),
    ],
)
def test_another_run_is_refused(command, unbroken, options, cause):
    result = invoke(*command, "--out", unbroken, *options.split())
    assert result.exit_code == 1
    assert cause in result.output


def test_other_classes_are_refused(inputs, data, unbroken):
    renamed = replace(data, classes=("disc", "square", "star"))
    with pytest.raises(KerasYoloError, match=r'classes was \["circle".* now \["disc"'):
        run.train(
            kerasyolo.load(inputs / "tiny.cfg", classes=renamed.classes),
            renamed,
            unbroken,
            epochs=5,
            resume=True,
        )


def test_a_damaged_or_newer_state_is_named(unbroken, tmp_path, monkeypatch):
    (tmp_path / "state.npz").write_bytes((unbroken / "state.npz").read_bytes()[:5000])
    with pytest.raises(KerasYoloError, match=r"state\.npz: is damaged"):
        state.State.read(tmp_path / "state.npz")
    monkeypatch.setattr(state, "FORMAT_VERSION", 0)
    with pytest.raises(KerasYoloError, match="upgrade kerasyolo"):
        state.State.read(unbroken / "state.npz")


def test_the_latest_run_is_that_of_the_same_model(tmp_path, unbroken):
    for age, name in enumerate(["yolov4-tiny", "yolov4-2", "yolov4-3", "yolov4"]):
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (1000 - age,) * 2)
    assert latest_run(tmp_path, tmp_path / "yolov4.cfg").name == "yolov4-2"
    assert latest_run(tmp_path, unbroken / "last.keras") == unbroken
    with pytest.raises(KerasYoloError, match="no run of yolov3"):
        latest_run(tmp_path, tmp_path / "yolov3")


def test_tensorboard_has_the_figures_of_the_history(unbroken):
    (file,) = (unbroken / "tensorboard").iterdir()
    events = map(
        tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(file)).as_numpy_iterator()
    )
    losses = {e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "loss"}
    assert losses == pytest.approx({row["epoch"]: row["loss"] for row in figures(unbroken)}, 1e-4)


def test_a_weight_that_is_not_finite_stops_the_run_before_it_is_saved():
    model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
    best, start = KeepBest(), model.get_weights()
    best.set_model(model)
    best.on_train_begin()
    model.layers[0].moving_variance.assign([np.inf])
    with pytest.raises(KerasYoloError, match="a weight is no longer finite"):
        best.on_epoch_end(0, {"loss": 1.0, "val_ap": 0.0})
    np.testing.assert_array_equal(model.get_weights(), start)


@pytest.fixture(scope="module")
def short_command(tmp_path_factory, inputs):
    """Two clipped updates of two batches each. The last validation batch leaves a replica idle."""
    data = write_shapes_dataset(tmp_path_factory.mktemp("odd"), 8, 5, size=32)
    options = "--epochs 2 --batch 4 --accumulate 2 --learning-rate 0.1 --set optimizer=sgd"
    return ["train", inputs / "tiny.cfg", "--data", data, *options.split(), "--set", "clip_norm=1"]


@pytest.fixture(scope="module")
def on_one_device(short_command, tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kerasyolo, "load", tiny_runs.load_frozen)
        patch.setattr(RunClock, "on_epoch_end", tiny_runs.log_counts)
        assert invoke(*short_command, "--out", out, "--float32").exit_code == 0
    return out


def assert_steps_as_one(out, replicas, expected):
    np.testing.assert_array_equal(*replicas)
    assert replicas[0][0] == 2  # Half way from 0 to the mean of the replicas' 2 and 6.
    np.testing.assert_allclose(
        weights(out / "last.keras"), weights(expected / "last.keras"), atol=1e-5
    )
    for name in "loss", "truths", "detections":
        assert figures(out)[-1][name] == pytest.approx(figures(expected)[-1][name], 1e-3)


def test_two_devices_step_as_one(short_command, on_one_device, tmp_path):
    statuses, said = finish(
        start("replicas", tmp_path / "0.npy", *short_command, "--out", tmp_path)
    )
    assert statuses == [0], said
    assert "on 2 devices" in said
    assert_steps_as_one(tmp_path, np.load(tmp_path / "0.npy"), on_one_device)


def test_two_devices_stay_identical_under_muon(short_command, tmp_path):
    command = *short_command, "--set", "optimizer=muon", "--out", tmp_path
    statuses, said = finish(start("replicas", tmp_path / "0.npy", *command))
    assert statuses == [0], said
    np.testing.assert_array_equal(*np.load(tmp_path / "0.npy"))
    assert figures(tmp_path)[1]["val_loss"] < figures(tmp_path)[0]["val_loss"]


def test_two_workers_step_as_one_and_the_first_writes(short_command, on_one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = {**os.environ, "TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"}
        arguments = tmp_path / f"{index}.npy", *short_command, "--out", tmp_path / str(index)
        workers.append(start("replicas", *arguments, env=environment))
    statuses, said = finish(*workers)
    assert statuses == [0, 0], said
    assert names(tmp_path) == {"0", "0.npy", "1.npy"}
    replicas = [np.load(tmp_path / f"{index}.npy")[0] for index in range(2)]
    assert_steps_as_one(tmp_path / "0", replicas, on_one_device)


@pytest.mark.parametrize("config", ["{", '{"cluster": {"worker": ["127.0.0.1:1"]}}'])
def test_a_faulty_cluster_is_named(config, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(KerasYoloError, match="TF_CONFIG must"):
        Devices.find()


@pytest.mark.parametrize(
    ("gpus", "alone", "cpu_bfloat16", "policy"),
    [
        ([], True, False, "float32"),
        ([], True, True, "mixed_bfloat16"),
        ([], False, True, "float32"),
        ([(6, 1)], True, True, "float32"),
        ([(9, 0), (8, 6)], False, False, "mixed_bfloat16"),
        ([(7, 5)], True, True, "mixed_float16"),
        ([(8, 0), (7, 0)], False, False, "float32"),
    ],
)
def test_precision_follows_the_oldest_gpu_or_else_the_cpu(gpus, alone, cpu_bfloat16, policy):
    assert fastest_policy(gpus, alone, cpu_bfloat16) == policy


def test_mixed_precision_learns_and_saves_float32(inputs, data, tmp_path):
    keras.utils.set_random_seed(0)
    model = kerasyolo.load(inputs / "tiny.cfg", classes=data.classes)
    devices = Devices(policy="mixed_float16")
    assert devices.policy in {layer.dtype_policy.name for layer in devices.place(model).layers}
    run.train(model, data, tmp_path, epochs=4, batch_size=4, devices=devices, learning_rate=0.1)
    rows = figures(tmp_path)
    assert rows[-1]["loss"] < 0.9 * rows[0]["loss"]
    saved = kerasyolo.load(tmp_path / "best.keras")
    assert {layer.dtype_policy.name for layer in saved._flatten_layers()} == {"float32"}
    for ours, stored in zip(model.get_weights(), saved.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, stored)
