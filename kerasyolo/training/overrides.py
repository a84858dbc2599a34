"""Changing a recipe by the name of a setting, as `train --set` does."""

import math
from dataclasses import fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from kerasyolo.errors import KerasYoloError
from kerasyolo.spec import Augmentation, Recipe

_AT_MOST_ONE = {
    *("mosaic", "mixup", "cutmix", "mixing_ends", "flip_horizontal", "flip_vertical"),
    *("scale", "translate", "hue", "saturation", "value", "mosaic_weakening"),
    *("momentum", "ema_decay", "final_rate_ratio", "drops", "muon_momentum", "norm_momentum"),
}
_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


def with_setting(recipe: Recipe, name: str, text: str) -> Recipe:
    """`name` is a field of the recipe or of its augmentation. A list is written with commas."""
    types = get_type_hints(Recipe) | get_type_hints(Augmentation)
    del types["augmentation"]
    if name not in types:
        raise KerasYoloError(f"there is no setting {name!r}; there are {', '.join(sorted(types))}")
    try:
        value = _parse(text.strip().lower(), types[name], 1 if name in _AT_MOST_ONE else math.inf)
    except ValueError as error:
        raise KerasYoloError(f"{name} cannot be {text!r}: {error}") from None
    if name in {field.name for field in fields(Augmentation)}:
        return replace(recipe, augmentation=replace(recipe.augmentation, **{name: value}))
    return replace(recipe, **{name: value})


def _parse(text: str, kind: Any, most: float) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return None if text == "none" and NoneType in parts else _parse(text, parts[0], most)
    if origin is tuple:
        return tuple(_parse(item.strip(), parts[0], most) for item in text.split(",") if item)
    if origin is Literal or kind is bool:
        choices = _SWITCHES if kind is bool else {choice: choice for choice in parts}
        if text not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return choices[text]
    least, number = int(kind is int), kind(text)
    if not (least <= number <= most and math.isfinite(number)):
        raise ValueError(f"it is a number from {least}" + (f" to {most}" if most == 1 else " up"))
    return number
