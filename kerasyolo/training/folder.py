"""A run's folder: finding it, opening it to go on, and keeping it up to date."""

import re
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from kerasyolo.checkpoints.loading import save
from kerasyolo.errors import FileError, KerasYoloError
from kerasyolo.files import atomic_path
from kerasyolo.models.yolo import YOLO
from kerasyolo.training import history
from kerasyolo.training.callbacks import Logs
from kerasyolo.training.devices import copy_model
from kerasyolo.training.planning import Plan
from kerasyolo.training.state import State

BEST, LAST, STATE = "best.keras", "last.keras", "state.npz"
HISTORY, CURVES, TENSORBOARD = "history.csv", "curves.png", "tensorboard"


def latest_run(runs: Path, model: Path) -> Path:
    """The run that the file `model` belongs to, or else the newest in `runs` named after it."""
    if model.name in (BEST, LAST) and (model.parent / STATE).is_file():
        return model.parent
    named = re.compile(rf"{re.escape(model.stem)}(-\d+)?").fullmatch
    found = [path for path in runs.glob("*") if path.is_dir() and named(path.name)]
    if not found:
        raise KerasYoloError(f"{runs} has no run of {model.stem}; name its folder with --out")
    # A run that stopped in its first epoch has only a folder.
    return max(
        found, key=lambda run: (run / STATE if (run / STATE).exists() else run).stat().st_mtime
    )


def earlier_state(folder: Path, resume: bool) -> State | None:
    """What to go on from, or None to begin. Raises if that would spoil a run."""
    used = any((folder / name).exists() for name in (BEST, LAST, HISTORY))
    if not (folder / STATE).exists():
        if used:
            cause = f"has no {STATE} to resume from" if resume else "holds an earlier run"
            raise FileError(folder, f"{cause}; choose another --out")
        if resume and not folder.is_dir():
            raise FileError(folder, "no such folder, so there is no run to resume")
        return None
    if not resume:
        raise FileError(folder, "holds an earlier run; add --resume, or choose another --out")
    return State.read(folder / STATE)


def require_same_run(folder: Path, state: State, settings: dict[str, Any]) -> None:
    if differences := state.differences(settings):
        raise FileError(
            folder,
            f"cannot resume, as {'; '.join(differences)}. Repeat the run's own command with "
            f"--resume, or start a new run from {folder / LAST}",
        )


class Record(keras.callbacks.Callback):
    """Saves a run after each epoch.

    The state is written first, and the other files follow from it, so a crash between two files
    loses nothing.
    """

    def __init__(
        self, model: YOLO, plan: Plan, folder: Path, settings: dict[str, Any], tensorboard: bool
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.plan, self.folder, self.settings = plan, folder, settings
        self.rows: list[history.Row] = []
        self.began = time.monotonic()
        # Saved from an uncompiled twin, the files hold no optimiser and are a third of the size.
        self.twin = copy_model(model)
        self.twin.spec = replace(model.spec, trained=True)
        self.board = history.Board(folder / TENSORBOARD) if tensorboard else None

    def go_on_from(self, state: State | None) -> None:
        """Clear and make good what a crash left. The model must hold `state` already."""
        for stale in self.folder.glob(".partial-*"):
            shutil.rmtree(stale, ignore_errors=True)
        if state:
            self.rows = state.history
            self.began -= self.rows[-1]["seconds"]
            self._publish()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        figures = {name: float(value) for name, value in (logs or {}).items()}
        rate, seconds = float(self.model.optimizer.learning_rate), time.monotonic() - self.began
        rows = [
            *self.rows,
            {"epoch": epoch + 1, **figures, "learning_rate": rate, "seconds": seconds},
        ]
        finished = self.model.stop_training or epoch + 1 == self.params["epochs"]
        try:
            State.capture(self.model, self.plan, self.settings, rows, finished).write(
                self.folder / STATE
            )
            self.rows = rows
            self._publish()
        except OSError as error:
            raise FileError(self.folder, f"cannot be written: {error.strerror or error}") from error
        if self.board:
            self.board.write(rows[-1])

    def draw_curves(self) -> None:
        if self.rows:
            history.write_curves(self.rows, self.folder / CURVES)

    def _publish(self) -> None:
        self._save(self.model.get_weights(), LAST)
        if self.plan.best.epoch + 1 == len(self.rows):
            with atomic_path(self.folder / BEST) as scratch:
                shutil.copyfile(self.folder / LAST, scratch)
        elif not (self.folder / BEST).exists():
            self._save(self.plan.best.weights, BEST)
        history.write_csv(self.rows, self.folder / HISTORY)

    def _save(self, weights: list[Any], name: str) -> None:
        self.twin.set_weights(weights)
        save(self.twin, self.folder / name)
