"""What a reader finds, and the checks that turn it into samples, the same for every format."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from kerasyolo.console import progress
from kerasyolo.data.dataset import SPLITS, Dataset, Problem, ProblemKind, Sample
from kerasyolo.errors import FileError
from kerasyolo.images import image_size
from kerasyolo.spec import Size

# Boxes are clipped in silence up to this share of the image's side, and with a report beyond it.
OVERHANG = 0.02
_COLUMNS = 8

Item = TypeVar("Item")


class Box(NamedTuple):
    """A box as labelled on `line`. An `area` of 0 stands for that of the box."""

    left: float
    top: float
    right: float
    bottom: float
    class_id: int
    line: int | None = None
    ignored: bool = False
    crowd: bool = False
    area: float = 0


class Record(NamedTuple):
    """An image with the boxes that `source` gives it, in pixels or in `fractions` of its size."""

    image: Path
    source: Path
    boxes: Sequence[Box] = ()
    fractions: bool = False
    declared_size: tuple[float, float] | None = None
    image_id: int | str | None = None


@dataclass
class Reading:
    """What a reader has found so far."""

    classes: tuple[str, ...] = ()
    splits: dict[str, list[Record]] = field(default_factory=dict)
    labelled: bool = True
    category_ids: tuple[int, ...] | None = None
    problems: list[Problem] = field(default_factory=list)
    sources: tuple[Path, ...] = ()

    def report(self, kind: ProblemKind, path: Path, message: str, line: int | None = None) -> None:
        self.problems.append(Problem(kind, path, message, line))

    def report_error(self, error: FileError) -> None:
        self.report("error", Path(error.path), error.message, error.line)

    def settle(self, groups: Mapping[str | None, list[Item]], root: Path) -> dict[str, list[Item]]:
        """Items of no split (under None) are for training, unless there is a training split."""
        splits = {name: groups[name] for name in SPLITS if groups.get(name)}
        if (rest := groups.get(None)) and splits.setdefault("train", rest) is not rest:
            self.report("unused file", root, f"left out {len(rest)} file(s) that are in no split")
        return splits


def assemble(reading: Reading) -> Dataset:
    """Measure each image, clip and check its boxes, and leave out what cannot be used."""
    splits: dict[str, Sequence[Sample]] = {}
    first_id = 1
    for name in SPLITS:
        records = reading.splits.get(name, [])
        if name != "train" and records and _images(records) == _images(reading.splits.get("train")):
            message = f"the {name} split repeats the training images, so it is not used"
            reading.report("split", records[0].image.parent, message)
        elif samples := _samples(records, first_id, reading, name):
            splits[name] = samples
            first_id += len(samples)
    problems = tuple(dict.fromkeys(reading.problems))
    return Dataset(
        reading.classes, splits, reading.labelled, reading.category_ids, problems, reading.sources
    )


def _images(records: Sequence[Record] | None) -> set[Path]:
    return {record.image for record in records or ()}


def _samples(records: list[Record], first_id: int, reading: Reading, split: str) -> list[Sample]:
    usable = []
    values = array("d")
    for record in progress(records, f"Checking {split} images"):
        try:
            size = image_size(record.image)
            _check_size(record, size, reading)
        except FileError as error:
            reading.report("skipped image", Path(error.path), error.message)
            continue
        start = len(values) // _COLUMNS
        values.fromlist(_clean_boxes(record, size, reading))
        usable.append((record, size, slice(start, len(values) // _COLUMNS)))

    # One array per column for the whole split, of which each sample holds a view.
    table = np.frombuffer(values).reshape(-1, _COLUMNS)
    xyxy, area = table[:, :4].astype(np.float32), table[:, 7].astype(np.float32)
    class_id, ignored, crowd = table[:, 4].astype(np.int32), table[:, 5] > 0, table[:, 6] > 0
    return [
        Sample(
            record.image,
            size,
            xyxy[own],
            class_id[own],
            ignored[own],
            crowd[own],
            area[own],
            number if record.image_id is None else record.image_id,
        )
        for number, (record, size, own) in enumerate(usable, first_id)
    ]


def _check_size(record: Record, size: Size, reading: Reading) -> None:
    """The image's own size wins, unless the boxes were plainly drawn on something else."""
    declared = record.declared_size
    if declared is None or declared == size:
        return
    said = f"{record.image.name} is {size}, not {declared[0]:g}x{declared[1]:g} as written here"
    if record.boxes and declared == size[::-1] == _stored_size(record.image):
        raise FileError(
            record.source,
            f"{said}: its boxes may ignore its EXIF rotation; if they do, strip the EXIF tag, "
            "and if not, correct the size",
        )
    width, height = (side * (1 + OVERHANG) for side in size)
    if any(
        width < b.right <= declared[0] or height < b.bottom <= declared[1] for b in record.boxes
    ):
        raise FileError(
            record.source, f"{said}, and its boxes do not fit; use the image that was labelled"
        )
    reading.report("wrong size", record.source, f"{said}; the real size is used")


def _stored_size(path: Path) -> tuple[int, int] | None:
    """The size before any EXIF rotation."""
    with suppress(Image.DecompressionBombError), Image.open(path) as image:
        return image.size
    return None


def _clean_boxes(record: Record, size: Size, reading: Reading) -> list[float]:
    """`_COLUMNS` values for each box that is kept, all in one row."""
    width, height = size
    across, down = size if record.fractions else (1, 1)
    values: list[float] = []
    for left, top, right, bottom, class_id, line, ignored, crowd, area in record.boxes:
        left, top, right, bottom = left * across, top * down, right * across, bottom * down
        if not record.fractions and 0 < right < 1 and 0 < bottom < 1:
            message = f"a box of {record.image.name} is in fractions; this format takes pixels"
            reading.report("error", record.source, message, line)
        overhang = 0.0
        if left < 0 or top < 0 or right > width or bottom > height:
            overhang = max(-left / width, -top / height, right / width - 1, bottom / height - 1)
            left, top = max(left, 0), max(top, 0)
            right, bottom = min(right, width), min(bottom, height)
        if right <= left or bottom <= top:
            message = f"dropped a box with no area in {record.image.name}"
            reading.report("dropped box", record.source, message, line)
            continue
        if overhang > OVERHANG:
            message = f"clipped a box that reaches {overhang:.0%} outside {record.image.name}"
            reading.report("clipped box", record.source, message, line)
        area = area if area > 0 else (right - left) * (bottom - top)
        values += left, top, right, bottom, class_id, ignored, crowd, area
    return values
