from dataclasses import replace

import numpy as np
import pytest

from kerasyolo import open_dataset
from kerasyolo.data.pipeline import batches
from kerasyolo.data.shapes import write_shapes_dataset
from kerasyolo.errors import KerasYoloError
from kerasyolo.images import fit_image, read_image
from kerasyolo.spec import Augmentation

PLAIN = Augmentation(
    mosaic=0, scale=0, translate=0, hue=0, saturation=0, value=0, flip_horizontal=0
)


@pytest.fixture
def data(tmp_path):
    return open_dataset(write_shapes_dataset(tmp_path, train=10, val=5, size="96x64"))


def pixels(dataset):
    return np.concatenate([images for images, _ in dataset.as_numpy_iterator()])


def test_training_batches_are_static_and_cover_every_image(data, trainee):
    model = trainee(data.classes, "64x32")
    train = data.batches("train", model, 4, augmentation=PLAIN)
    images, targets = train.element_spec
    assert (images.shape, images.dtype, len(train)) == ([4, 32, 64, 3], "uint8", 3)
    assert (targets["boxes"].shape.as_list(), targets["boxes"].dtype) == ([4, None, 4], "float32")
    assert (targets["labels"].shape.as_list(), targets["labels"].dtype) == ([4, None], "int32")
    seen = pixels(train)
    assert len({image.tobytes() for image in seen}) == 10
    assert np.array_equal(seen[10:], seen[:2])
    assert pixels(data.batches("train", model, 32)).shape == (32, 32, 64, 3)


@pytest.mark.parametrize("letterbox", [True, False])
def test_validation_is_resized_as_in_detection(data, trainee, letterbox):
    model = trainee(data.classes, letterbox=letterbox)
    val = data.batches("val", model, 2)
    assert len(val) == 3
    for sample, (image, found) in zip(
        data.samples(), val.unbatch().as_numpy_iterator(), strict=True
    ):
        expected, placement = fit_image(read_image(sample.path), model.spec.size, model.spec.resize)
        assert np.array_equal(image, expected)
        count = len(sample.xyxy)
        assert found["boxes"][:count] == pytest.approx(placement.to_input(sample.xyxy))
        assert found["labels"].tolist() == [*sample.class_id, *[-1] * (8 - count)]


def test_a_resumed_run_sees_the_same_batches(data, trainee):
    model = trainee(data.classes)
    unbroken = data.batches("train", model, 4, seed=3)
    epochs = [pixels(unbroken) for _ in range(3)]
    assert not np.array_equal(epochs[1], epochs[2])
    model.clock.epoch, model.clock.epochs = 2, 10
    assert np.array_equal(pixels(data.batches("train", model, 4, seed=3)), epochs[2])
    assert not np.array_equal(pixels(data.batches("train", model, 4, seed=4)), epochs[2])


def test_fit_drives_the_epoch_through_the_clock(data, trainee):
    import keras

    model, means = trainee(data.classes), []
    model.clock.epochs = 10
    train = data.batches("train", model, 4).map(lambda images, _: (images, [0.0] * 4))
    average = keras.Sequential([keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)])
    average.compile(keras.optimizers.SGD(0.0), "mae")
    follow = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: setattr(model.clock, "epoch", epoch),
        on_epoch_end=lambda _, logs: means.append(logs["loss"]),
    )
    for first in (0, 2):
        average.fit(
            train, initial_epoch=first, epochs=3, callbacks=[follow], verbose=0, shuffle=False
        )
    assert means[1] != means[2] == means[3]


def test_mixing_ends_by_the_clock(data, trainee):
    model = trainee(data.classes)
    mixed = data.batches("train", model, 4, augmentation=Augmentation(mixup=1, cutmix=1))
    unmixed = data.batches("train", model, 4, augmentation=Augmentation(mixing_ends=0))
    for epoch, ended in (6, False), (7, True):
        model.clock.epoch, model.clock.epochs = epoch, 10
        assert np.array_equal(pixels(mixed), pixels(unmixed)) == ended


def test_a_short_run_gets_weaker_changes(data, trainee):
    model = trainee(data.classes)
    ramped = Augmentation(full_strength_epochs=40, mosaic_weakening=1.0)
    for epochs, expected in (10, Augmentation(mosaic=0.5).weakened(0.5)), (50, Augmentation()):
        model.clock.epoch, model.clock.epochs = 0, epochs
        seen = [pixels(data.batches("train", model, 4, augmentation=a)) for a in (ramped, expected)]
        np.testing.assert_array_equal(*seen)


@pytest.mark.parametrize("cache_bytes", [0, None])
def test_focus_shows_a_rare_class_more_often(data, trainee, cache_bytes):
    *common, rare = (replace(s, class_id=0 * s.class_id) for s in data.samples("train"))
    samples, shares = [*common, replace(rare, class_id=rare.class_id + 1)], []
    for focus in False, True:
        options = {"augmentation": Augmentation(focus=focus), "cache_bytes": cache_bytes}
        train = batches(samples, data.classes, trainee(data.classes), training=True, **options)
        labels = np.concatenate([t["labels"][t["labels"] >= 0] for _, t in train.repeat(10)])
        shares.append(labels.mean())
    assert shares[1] > 1.5 * shares[0] > 0


def test_focus_needs_no_box(tree, trainee):
    data = open_dataset(tree({"a.jpg": None, "a.txt": ""}), names=["dot"])
    options = {"training": True, "augmentation": Augmentation(focus=True)}
    _, targets = next(iter(batches(data.samples(), data.classes, trainee(["dot"]), **options)))
    assert (targets["labels"].numpy() == -1).all()


def test_no_box_is_dropped_for_count_and_none_is_needed(tree, trainee):
    files = {"a.jpg": None, "a.txt": "0 0.5 0.5 0.01 0.01\n" * 700, "b.jpg": None, "b.txt": ""}
    data = open_dataset(tree(files), names=["dot"])
    dataset = batches(
        data.samples(),
        data.classes,
        trainee(["dot"]),
        training=True,
        batch_size=1,
        augmentation=PLAIN,
    )
    found = {
        (t["labels"].shape[1], (t["labels"] == 0).sum()) for _, t in dataset.as_numpy_iterator()
    }
    assert found == {(1024, 700), (8, 0)}


def test_classes_are_matched_by_name_and_ignored_boxes_left_out(data, trainee):
    sample = replace(
        data.samples()[0],
        xyxy=np.float32([[8, 8, 40, 40]] * 4),
        class_id=np.int32([0, 1, 2, 2]),
        ignored=np.array([False, False, False, True]),
    )
    model = trainee(["STAR", "ox", "Circle"])
    _, targets = next(iter(batches([sample], data.classes, model, training=False)))
    assert targets["labels"][0, :3].numpy().tolist() == [2, 0, -1]
    with pytest.raises(KerasYoloError, match="no class named 'square'"):
        batches([sample], data.classes, model, training=True)


def test_an_image_that_breaks_mid_run_is_reported_once(data, trainee, capsys):
    model = trainee(data.classes)
    train, val = data.batches("train", model, 4), data.batches("val", model)
    data.samples("train")[0].path.write_bytes(b"broken")
    data.samples("val")[0].path.unlink()
    assert len(pixels(train)) == len(pixels(train)) == 12
    images, targets = next(val.as_numpy_iterator())
    assert (images[0] == 114).all()
    assert (targets["labels"][0] == -1).all()
    assert capsys.readouterr().err.count("unreadable") == 2


def test_streaming_decodes_each_image_once_a_batch_and_keeps_none(data, trainee, monkeypatch):
    reads = []
    monkeypatch.setattr(
        "kerasyolo.data.loader.read_image", lambda p: reads.append(p) or read_image(p)
    )
    for cache_bytes, expected in (0, 20), (None, 10):
        reads.clear()
        samples, model = data.samples("train"), trainee(data.classes)
        train = batches(
            samples, data.classes, model, training=True, batch_size=10, cache_bytes=cache_bytes
        )
        pixels(train), pixels(train)
        assert len(reads) == expected


def test_the_size_changes_every_few_batches(data, trainee):
    settings = replace(PLAIN, sizes=(32, "64x32", 96), resize_every=2)
    train = data.batches("train", trainee(data.classes), 1, augmentation=settings)
    assert train.element_spec[0].shape.as_list() == [1, None, None, 3]
    shapes = []
    for images, targets in train.repeat(3).as_numpy_iterator():
        shapes.append(images.shape[1:3])
        left, top, right, bottom = targets["boxes"][0, 0]
        assert images[0, int((top + bottom) / 2), int((left + right) / 2)].max() > 170
    assert shapes[::2] == shapes[1::2]
    assert set(shapes) == {(32, 32), (32, 64), (96, 96)}


def test_shards_make_up_the_batches_of_one_worker(data, trainee):
    model = trainee(data.classes)
    whole = pixels(data.batches("train", model, 4)).reshape(3, 2, 2, -1)
    for index in range(2):
        part = pixels(data.batches("train", model, 2, shard=(index, 2)))
        assert np.array_equal(part.reshape(3, 2, -1), whole[:, index])
