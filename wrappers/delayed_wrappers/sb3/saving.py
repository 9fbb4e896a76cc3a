"""Adds methods to SB3's zip, as JSON and plain arrays that SB3's own loader ignores."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from delayed_plugins import LEARNERS, CreditMethod
from delayed_plugins.files import with_suffix, write_atomically
from delayed_plugins.saved import plain_number
from delayed_wrappers.arrays import nest, part_of
from delayed_wrappers.sb3.layers import Layer

FORMAT = 3  # format 2 is the same with no tally or denoising in TRT, and format 1 has one layer too
MANIFEST = "delayed/manifest.json"
STATE = "delayed/state.npz"
TEAM = "delayed/team.json"  # in the zip of `Independent`
# What we set on an agent. In its pickles, these would need our package to load.
HOOKS = ("save", "train", "_setup_learn", "save_replay_buffer", "load_replay_buffer")

File = str | Path | io.BufferedIOBase


@dataclass(frozen=True)
class Saved:
    """One method of a zip. Its name is None if its class was no plugin."""

    name: str | None
    options: dict[str, Any]
    state: dict[str, np.ndarray]


class Saver:
    """A `save` for the agent that includes its methods."""

    def __init__(self, agent: Any, layers: Sequence[Layer]) -> None:
        self._agent, self._layers = agent, layers
        self._manifest()  # so that an option which JSON cannot hold fails before the training

    def install(self) -> None:
        """Replace `agent.save`, which CheckpointCallback and EvalCallback call directly."""
        self._agent.save = self.save  # a bound method follows deepcopy; a closure would not

    def _manifest(self) -> str:
        # With the defaults too, so that a saved agent still opens after they change.
        layers = [{"name": a.name, "options": a.options | a.method.options} for a in self._layers]
        learner = LEARNERS.name_of(type(self._agent))
        manifest = {"format": FORMAT, "learner": learner, "layers": layers}
        return json.dumps(manifest, indent=2, default=plain_number)

    def save(
        self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        if "replay_buffer" in (include := list(include or ())):
            raise ValueError("A wrapper's replay is no pickle: save it with save_replay_buffer.")
        learned = {
            f"layer{index}": layer.method.state()
            for index, layer in enumerate(self._layers)
            if isinstance(layer.method, CreditMethod)  # priorities are saved with the replay
        }
        content = io.BytesIO()
        type(self._agent).save(self._agent, content, [*(exclude or ()), *HOOKS], include)
        with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST, self._manifest())
            with archive.open(STATE, "w", force_zip64=True) as member:
                np.savez(member, allow_pickle=False, **nest(**learned))
        write_zip(path, content)


def write_zip(path: File, content: io.BytesIO) -> None:
    if isinstance(path, str | Path):
        write_atomically(with_suffix(path, ".zip"), content.getvalue())
    else:
        path.write(content.getbuffer())


@contextmanager
def opened(path: File) -> Iterator[zipfile.ZipFile]:
    """A saved agent, whose ".zip" may be left out as in SB3."""
    if isinstance(path, str | Path) and not Path(path).is_file() and Path(f"{path}.zip").is_file():
        path = f"{path}.zip"
    if isinstance(path, str | Path) and Path(path).is_dir():
        raise ValueError(
            f"{path} is a folder. Give the zip in it, such as {Path(path, 'model.zip')}."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is cut off, or is not a saved agent: {error}.") from error


def check_format(path: File, version: Any, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise ValueError(
            f"{path} is in format {version}, and this release reads up to {newest}. "
            "Upgrade delayed-envs."
        )


def holds_team(path: File) -> bool:
    with opened(path) as archive:
        return TEAM in archive.namelist()


def read_saved(path: File) -> tuple[str | None, list[Saved]]:
    """The learner's name and the methods at `path`."""
    with opened(path) as archive:
        if MANIFEST not in archive.namelist():
            opener = "Independent.load" if TEAM in archive.namelist() else "PPO.load or QMIX.load"
            raise ValueError(f"{path} holds no method. Open it with its learner, as in {opener}.")
        manifest = json.loads(archive.read(MANIFEST))
        check_format(path, manifest["format"], FORMAT)
        state = dict(np.load(io.BytesIO(archive.read(STATE)), allow_pickle=False))
    layers = [
        Saved(layer["name"], layer["options"], dict(part_of(state, f"layer{index}")))
        for index, layer in enumerate(manifest["layers"])
    ]
    return manifest["learner"], [*map(_from_format_2, layers)] if manifest["format"] < 3 else layers


def _from_format_2(layer: Saved) -> Saved:
    """A forecast model, known by its weights as it may have no name, goes on as it was trained."""
    is_forecast = any(name.endswith("final/training/model/timescales") for name in layer.state)
    return (
        replace(layer, options=layer.options | {"tally": False, "denoise": False})
        if is_forecast
        else layer
    )
