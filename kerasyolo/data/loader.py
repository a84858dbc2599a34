"""Making batches in NumPy. A batch is a pure function of the seed, the epoch and the step."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from kerasyolo.classes import match_classes
from kerasyolo.console import note
from kerasyolo.data import augment
from kerasyolo.data.augment import Scene
from kerasyolo.data.balance import Balance, draw
from kerasyolo.data.dataset import Sample
from kerasyolo.errors import FileError, KerasYoloError
from kerasyolo.images import Placement, fit_image, read_image, scale_image
from kerasyolo.spec import Augmentation, ModelSpec, Size

MIN_BOX_SLOTS = 8
MIN_STREAMING_POOL = 8
# A cache that holds less of a dataset than this saves too little to be worth its memory.
MIN_CACHED_SHARE = 0.25

# Images uint8 `[B, H, W, 3]`, boxes float32 `[B, M, 4]` and labels int32 `[B, M]`.
Batch = tuple[np.ndarray, np.ndarray, np.ndarray]

_ORDER, _IMAGE, _SIZE = range(3)  # Independent random streams.


class SceneStore:
    """Samples decoded and scaled for `size`. As many as fit in `cache_bytes` stay in memory."""

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        spec: ModelSpec,
        size: Size,
        cache_bytes: int,
    ) -> None:
        self.samples, self.resize, self.size = samples, spec.resize, size
        matches = match_classes(classes, spec.classes)
        self.label_of = np.array([-1 if match is None else match for match in matches], np.int32)
        costs = [3 * math.prod(self._scaled(sample.size)) for sample in samples]
        self.cached_count = int(np.searchsorted(np.cumsum(costs), cache_bytes, side="right"))
        if self.cached_count < MIN_CACHED_SHARE * len(samples):
            self.cached_count = 0
        self._scenes: dict[int, Scene] = {}
        self._unreadable: set[int] = set()
        self._lock = threading.Lock()

    def get(self, index: int) -> Scene | None:
        """The scene, not to be changed, or None for an unreadable image, which is reported once."""
        if index in self._scenes or index in self._unreadable:
            return self._scenes.get(index)
        sample = self.samples[index]
        try:
            image = read_image(sample.path)
        except (FileError, OSError) as error:
            with self._lock:
                if index not in self._unreadable:
                    note(f"Skipped an unreadable image: {error}")
                self._unreadable.add(index)
            return None
        scaled = self._scaled(sample.size)
        used, labels = self.targets(sample)
        xyxy = Placement(sample.size, scaled, 0, 0).to_input(sample.xyxy[used])
        scene = Scene(scale_image(image, scaled, self.resize.interpolation), xyxy, labels)
        if index < self.cached_count:
            self._scenes[index] = scene
        return scene

    def targets(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the boxes that the model should find, and their labels."""
        labels = self.label_of[sample.class_id]
        used = ~sample.ignored & (labels >= 0)
        return used, labels[used]

    def _scaled(self, source: Size) -> Size:
        return Placement.of(source, self.size, self.resize).scaled


class ValidationLoader:
    """Every image once, in order, resized as for detection. An unreadable one is left blank."""

    def __init__(self, store: SceneStore, batch_size: int) -> None:
        self.store, self.batch_size = store, batch_size
        self.steps = math.ceil(len(store.samples) / batch_size)
        pixel = np.full((1, 1, 3), store.resize.fill, np.uint8)
        self._blank = Scene(pixel, np.zeros((0, 4), np.float32), np.zeros(0, np.int32))

    def batch(self, step: int) -> Batch:
        store, first = self.store, step * self.batch_size
        count = min(self.batch_size, len(store.samples) - first)
        images = _empty_images(count, store.size)
        scenes = []
        for index, out in enumerate(images, first):
            scene = store.get(index) or self._blank
            placement = fit_image(scene.image, store.size, store.resize, out)[1]
            scenes.append(Scene(out, placement.to_input(scene.xyxy), scene.labels))
        return images, *_pad(scenes)


class TrainingLoader:
    """Shuffled, augmented batches of one size; the last wraps round to the start of the epoch."""

    def __init__(
        self,
        store: SceneStore,
        sizes: Sequence[Size],
        settings: Augmentation,
        batch_size: int,
        seed: int,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        self.store, self.sizes, self.settings = store, sizes, settings
        self.batch_size, self.seed, self.shard = batch_size, seed % 2**64, shard
        count = len(store.samples)
        self.steps = math.ceil(count / (batch_size * shard[1]))
        self._order = lru_cache(2)(lambda epoch: self._rng(_ORDER, epoch, 0).permutation(count))
        self._balance = None
        if settings.focus and settings.mosaic:
            labels = [store.targets(sample)[1] for sample in store.samples]
            self._balance = Balance(labels, store.label_of.max(initial=0) + 1)

    def batch(self, step: int, epoch: int, mixing: bool, strength: float = 1.0) -> Batch:
        """`strength` is that of `Augmentation.weakened`."""
        size_rng = self._rng(_SIZE, epoch, step // self.settings.resize_every)
        size = self.sizes[int(size_rng.integers(len(self.sizes)))]
        first = (step * self.shard[1] + self.shard[0]) * self.batch_size
        scene_at = cache(lambda position: self._readable_scene(epoch, position))
        pick, settings = self._partner_picker(epoch, first), self.settings.weakened(strength)

        images = _empty_images(self.batch_size, size)
        scenes = []
        for position, out in enumerate(images, first):
            rng = self._rng(_IMAGE, epoch, position)

            def partner(rng: np.random.Generator = rng) -> Scene:
                return scene_at(pick(rng))

            scenes.append(self._augment(scene_at(position), partner, out, settings, mixing, rng))
        return images, *_pad(scenes)

    def _partner_picker(self, epoch: int, first: int) -> Callable[[np.random.Generator], int]:
        """Draws a position in the epoch's order, for the batch that begins at `first`."""
        # Past the cache, partners come from the batch itself: one decoding per image, not four.
        pool = range(len(self.store.samples))
        if self.store.cached_count < len(pool):
            pool = range(first, first + max(self.batch_size, MIN_STREAMING_POOL))
        if self._balance is None:
            return lambda rng: pool[rng.integers(len(pool))]
        images = self._order(epoch).take(np.arange(pool.start, pool.stop), mode="wrap")
        cumulative = np.cumsum(self._balance.image_weights[images])
        return lambda rng: pool[draw(cumulative, rng)]

    def _augment(
        self,
        source: Scene,
        partner: Callable[[], Scene],
        out: np.ndarray,
        settings: Augmentation,
        mixing: bool,
        rng: np.random.Generator,
    ) -> Scene:
        def arranged(main: Scene, canvas: np.ndarray) -> Scene:
            drawing = canvas, self.store.resize, settings, rng
            if not (mixing and rng.random() < settings.mosaic):
                return augment.arrange([main], *drawing)
            tiles = [partner() for _ in range(3)]
            if self._balance is None:
                tiles.insert(rng.integers(4), main)
                return augment.arrange(tiles, *drawing)
            tiles.insert(0, main)
            subjects = [self._balance.subject(tile, rng) for tile in tiles]
            return augment.frame_objects(tiles, subjects, *drawing)

        scene = arranged(source, out)
        for mix, chance in (augment.mixup, settings.mixup), (augment.cutmix, settings.cutmix):
            if mixing and rng.random() < chance:
                scene = mix(scene, arranged(partner(), np.empty_like(out)), rng)
        if rng.random() < settings.flip_horizontal:
            scene = augment.flip(scene, horizontal=True)
        if rng.random() < settings.flip_vertical:
            scene = augment.flip(scene, horizontal=False)
        return scene

    def _readable_scene(self, epoch: int, position: int) -> Scene:
        order = self._order(epoch)
        for attempt in range(position, position + len(order)):
            if scene := self.store.get(int(order[attempt % len(order)])):
                return scene
        raise KerasYoloError("none of the training images can be read any more")

    def _rng(self, stream: int, epoch: int, position: int) -> np.random.Generator:
        return np.random.default_rng([stream, epoch, position, self.seed])


def _empty_images(count: int, size: Size) -> np.ndarray:
    """TensorFlow adopts an array that is aligned to 64 bytes, and copies any other."""
    shape = count, size.height, size.width, 3
    memory = np.empty(math.prod(shape) + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][: math.prod(shape)].reshape(shape)


def _pad(scenes: Sequence[Scene]) -> tuple[np.ndarray, np.ndarray]:
    # A power of two, so that a compiled step meets few shapes.
    most = max(MIN_BOX_SLOTS, *(len(scene.labels) for scene in scenes))
    slots = 1 << (most - 1).bit_length()
    xyxy = np.zeros((len(scenes), slots, 4), np.float32)
    labels = np.full((len(scenes), slots), -1, np.int32)
    for row, scene in enumerate(scenes):
        xyxy[row, : len(scene.labels)] = scene.xyxy
        labels[row, : len(scene.labels)] = scene.labels
    return xyxy, labels
