"""Pascal VOC labels: an XML file per image, with boxes in pixels counted from 1, both ends in."""

import itertools
import math
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from kerasyolo.classes import MAX_NAMES_BYTES, match_classes, read_names
from kerasyolo.console import progress
from kerasyolo.data.locating import Finder, fold, is_image, path_parts, split_of
from kerasyolo.data.records import Box, Reading, Record
from kerasyolo.data.yolo import MAX_LIST_BYTES, NAMES_FILES
from kerasyolo.errors import FileError
from kerasyolo.text import read_bytes, read_lines

MAX_XML_BYTES = 16 << 20
MAX_XML_DEPTH = 32

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_YES = frozenset({"1", "1.0", "true", "yes"})


class _Annotation(NamedTuple):
    """A box has the first fields of a `Box`, but numbers the names in the order they were met.

    `folder` and `stem` are those of `path`. Taking a path apart is slow, so it is done once.
    """

    path: Path
    folder: Path
    stem: str
    filename: str
    size: tuple[float, float] | None
    boxes: list[tuple[float, float, float, float, int, int | None, bool]]


def read_folder(
    root: Path, finder: Finder, images: Path | None, names: tuple[str, ...] | None
) -> Reading | None:
    """The dataset under `root`, or None if it has no VOC files."""
    reading = Reading()
    met: dict[str, int] = {}
    annotations = []
    walked = finder.walk(root, depth=8)
    files = [(folder, n) for folder, own in walked for n in own if n.lower().endswith(".xml")]
    for folder, name in progress(files, "Reading labels"):
        try:
            if annotation := _parse(folder, name, met):
                annotations.append(annotation)
        except FileError as error:
            reading.report_error(error)
    if not annotations:
        return reading if reading.problems else None

    reading.classes = names or _listed_names(root, finder) or tuple(sorted(met))
    class_ids = match_classes(list(met), reading.classes)
    splits_of = _SplitLists(root, finder)
    groups: dict[str | None, list[Record]] = defaultdict(list)
    for annotation, image in _pair(annotations, root, images or root, finder, reading):
        boxes = []
        for left, top, right, bottom, number, line, difficult in annotation.boxes:
            if (class_id := class_ids[number]) is not None:
                boxes.append(Box(left, top, right, bottom, class_id, line, difficult))
            else:
                name = next(itertools.islice(met, number, None))
                message = f"class {name!r} is not in the list of names; correct it or add it there"
                reading.report("error", annotation.path, message, line)
        annotation.boxes.clear()  # Or a large dataset would be in memory twice.
        record = Record(image, annotation.path, boxes, declared_size=annotation.size)
        for split in splits_of(annotation.folder, annotation.stem):
            groups[split].append(record)
    for path, line, name in splits_of.unmatched():
        reading.report("skipped image", path, f"{name} has no XML file with an image", line)
    reading.splits = reading.settle(groups, root)
    return reading


def _parse(folder: Path, file: str, met: dict[str, int]) -> _Annotation | None:
    path = folder / file
    data = read_bytes(path, MAX_XML_BYTES)
    root = _parse_xml(path, data)
    if root.tag == "annotations" and root.find("image") is not None:
        raise FileError(path, "CVAT's own format; export as Pascal VOC, YOLO or COCO instead")
    if root.tag.lower() != "annotation":
        return None
    objects = root.findall("object")  # Not `iter`: a <part> is no object.
    # ElementTree keeps no line numbers.
    gaps = [part.count(b"\n") for part in re.split(rb"<object\b", data)[:-1]]
    lines = list(itertools.accumulate(gaps, initial=1))[1:] if len(gaps) == len(objects) else []
    boxes = []
    for item, line in itertools.zip_longest(objects, lines):
        name, bounds = (item.findtext("name") or "").strip(), item.find("bndbox")
        if not name or bounds is None:
            raise FileError(path, "an <object> needs a <name> and a <bndbox>", line)
        try:
            left, top, right, bottom = map(float, map(bounds.findtext, _EDGES))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            left = top = right = bottom = math.nan
        if not math.isfinite(left + top + right + bottom):
            edge = next(
                (e for e in _EDGES if not math.isfinite(_number(bounds.findtext(e)))), "xmax"
            )
            found = (bounds.findtext(edge) or "")[:40]
            raise FileError(path, f"<{edge}> must be a number such as 12.5, not {found!r}", line)
        if right > left and bottom > top:
            left, top = left - 1, top - 1
        difficult = (item.findtext("difficult") or "").strip().lower() in _YES
        boxes.append((left, top, right, bottom, met.setdefault(name, len(met)), line, difficult))
    size = root.find("size")
    sides = [math.nan if size is None else _number(size.findtext(s)) for s in ("width", "height")]
    declared = (sides[0], sides[1]) if sides[0] > 0 and sides[1] > 0 else None
    filename = (root.findtext("filename") or "").strip()
    return _Annotation(path, folder, file.rpartition(".")[0], filename, declared, boxes)


def _parse_xml(path: Path, data: bytes) -> ElementTree.Element:
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise FileError(path, "declares XML entities, which labels never need; remove them")
    try:
        root = ElementTree.fromstring(data.lstrip())
    except ElementTree.ParseError as error:
        cause = str(error).partition(":")[0]
        message = f"not valid XML: {cause}; mend it, and check that it is saved as UTF-8"
        raise FileError(path, message, error.position[0]) from None
    except (ValueError, LookupError):
        raise FileError(path, "its encoding cannot be read; save it again as UTF-8", 1) from None
    level = [root]
    for _ in range(MAX_XML_DEPTH - 1):
        if not (level := [*filter(len, itertools.chain.from_iterable(level))]):
            break
    else:
        raise FileError(path, f"nested more than {MAX_XML_DEPTH} deep, the limit")
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan


def _listed_names(root: Path, finder: Finder) -> tuple[str, ...]:
    if files := finder.named(root, NAMES_FILES, depth=0):
        # Some tools start the list with entries that are not classes.
        return tuple(n for n in read_names(files[0]) if n not in ("__ignore__", "_background_"))
    if labelmap := finder.child([root], "labelmap.txt"):  # CVAT's rows are `name:colour::`.
        rows = [row for _, row in read_lines(labelmap, MAX_NAMES_BYTES) if row[0] != "#"]
        names = [row.rsplit(":", 3)[0] for row in rows]
        return tuple(name for name in names if name != "background")
    return ()


def _pair(
    annotations: list[_Annotation], root: Path, image_root: Path, finder: Finder, reading: Reading
) -> list[tuple[_Annotation, Path]]:
    """Give each file the image of its own name or, since <filename> is often stale, only then that.

    Where folders repeat a name, the folder whose path is most like the label's wins.
    """
    stems: dict[Path, dict[str, list[str]]] = {}
    for folder, files in finder.walk(image_root):
        if not any(part.startswith("Segmentation") for part in folder.parts[-2:]):
            by_stem: dict[str, list[str]] = defaultdict(list)
            for name in filter(is_image, files):
                by_stem[fold(name.rpartition(".")[0])].append(name)
            if by_stem:
                stems[folder] = by_stem
    parts_of = {folder: folder.relative_to(image_root).parts for folder in stems}
    split_at = {folder: split_of(*parts) for folder, parts in parts_of.items()}

    @cache
    def folders_for(label_folder: Path) -> list[Path]:
        parts = label_folder.relative_to(root).parts
        split, own = split_of(*parts), set(parts)
        allowed = [folder for folder in stems if not split or split_at[folder] in (split, None)]
        return sorted(allowed, key=lambda folder: -len(own.intersection(parts_of[folder])))

    def find(annotation: _Annotation, stem: str) -> tuple[Path, str] | None:
        for folder in folders_for(annotation.folder):
            if names := stems[folder].get(fold(stem)):
                return folder, annotation.filename if annotation.filename in names else names[0]
        return None

    found = [find(annotation, annotation.stem) for annotation in annotations]
    taken, pairs = set(filter(None, found)), []
    for annotation, image in zip(annotations, found, strict=True):
        if not image:
            name = (path_parts(annotation.filename) or [annotation.stem])[-1]
            image = find(annotation, name.rpartition(".")[0] if is_image(name) else name)
            if not image or image in taken:
                message = (
                    f"no image for it under {image_root}; pass --images DIR if it is elsewhere"
                )
                reading.report("skipped image", annotation.path, message)
                continue
            taken.add(image)
        pairs.append((annotation, image[0] / image[1]))
    for folder in sorted({folder for folder, _ in taken}):
        for name in itertools.chain.from_iterable(stems[folder].values()):
            if (folder, name) not in taken:
                reading.report("no label file", folder / name, "has no XML file, so it is left out")
    return pairs


class _SplitLists:
    """Tells a label's splits from `ImageSets/Main/train.txt` and the like, or from its folder."""

    def __init__(self, root: Path, finder: Finder) -> None:
        self.root = root
        # For each folder that has lists: each listed name, with its lists and its line in them.
        self.scopes: dict[Path, dict[str, dict[Path, int]]] = {}
        self.matched: set[tuple[Path, str]] = set()
        for path in finder.named(root, r"(train|training|val|valid|validation|test)\.txt", 4):
            folders = [part.lower() for part in path.parent.relative_to(root).parts]
            if folders[-2:] == ["imagesets", "main"]:
                self._add(path.parents[2], path)
            elif folders[-1:] in (["imagesets"], []):
                self._add(path.parents[len(folders[-1:])], path)
        self._scope_of = cache(
            lambda f: next((p for p in (f, *f.parents) if p in self.scopes), None)
        )
        self._folder_split = cache(lambda folder: split_of(*folder.relative_to(root).parts))

    def __call__(self, folder: Path, stem: str) -> list[str | None]:
        if not (scope := self._scope_of(folder)):
            return [self._folder_split(folder)]
        # CVAT lists a nested file as `folder/name`.
        for name in (fold(f"{folder.name}/{stem}"), fold(stem)):
            if lists := self.scopes[scope].get(name):
                self.matched.add((scope, name))
                return [split_of(path.stem) for path in lists]
        return [None]

    def unmatched(self) -> list[tuple[Path, int, str]]:
        return [
            (path, line, name)
            for scope, names in self.scopes.items()
            for name, lists in names.items()
            if (scope, name) not in self.matched
            for path, line in lists.items()
        ]

    def _add(self, scope: Path, path: Path) -> None:
        names = self.scopes.setdefault(scope, {})
        for line, row in read_lines(path, MAX_LIST_BYTES):
            # A row is a name, or the path of an image, perhaps with that of its XML file after it.
            parts = path_parts(row) or [row]
            if is_image(parts[-1]) or parts[-1].lower().endswith(".xml"):
                parts = [parts[-1].rpartition(".")[0]]
            names.setdefault(fold("/".join(parts[-2:])), {})[path] = line
