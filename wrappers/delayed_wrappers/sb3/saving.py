"""Adds a method to SB3's zip, as JSON and plain arrays that SB3's own loader ignores."""

import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from delayed_plugins import LEARNERS
from delayed_plugins.files import write_atomically
from delayed_wrappers.nets.state import nest, part_of
from delayed_wrappers.sb3.attachment import Attached

FORMAT = 1
MANIFEST = "delayed/manifest.json"
STATE = "delayed/state.npz"
# What we set on an agent. In its pickles, these would need our package to load.
HOOKS = ("save", "train")

File = str | Path | io.BufferedIOBase


@dataclass(frozen=True)
class Saved:
    """Our part of a zip. A name is None if its class was no plugin."""

    learner: str | None
    method: str | None
    options: dict[str, Any]
    state: dict[str, np.ndarray]


class Saver:
    """A `save` for the agent that includes its method."""

    def __init__(self, agent: Any, attached: Attached) -> None:
        self._agent, self._attached = agent, attached
        self._manifest()  # so that an option which JSON cannot hold fails before the training

    def install(self) -> None:
        """Replace `agent.save`, which CheckpointCallback and EvalCallback call directly."""
        self._agent.save = self.save  # a bound method follows deepcopy; a closure would not

    def _manifest(self) -> str:
        attached = self._attached
        # With the defaults too, so that a saved agent still opens after they change.
        layer = {"name": attached.name, "options": attached.options | attached.method.options}
        learner = LEARNERS.name_of(type(self._agent))
        manifest = {"format": FORMAT, "learner": learner, "layers": [layer]}
        return json.dumps(manifest, indent=2, default=_plain_number)

    def save(
        self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        content = io.BytesIO()
        type(self._agent).save(self._agent, content, [*(exclude or ()), *HOOKS], include)
        with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST, self._manifest())
            with archive.open(STATE, "w", force_zip64=True) as member:
                np.savez(member, allow_pickle=False, **nest(layer0=self._attached.method.state()))
        if not isinstance(path, str | Path):
            path.write(content.getbuffer())
            return
        named = Path(path) if Path(path).suffix else Path(f"{path}.zip")
        write_atomically(named, content.getvalue())


def read_saved(path: File) -> Saved:
    """Our part of the zip at `path`, whose ".zip" may be left out as in SB3."""
    if isinstance(path, str | Path) and not Path(path).is_file() and Path(f"{path}.zip").is_file():
        path = f"{path}.zip"
    if isinstance(path, str | Path) and Path(path).is_dir():
        raise ValueError(
            f"{path} is a folder. Give the zip in it, such as {Path(path, 'model.zip')}."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            if MANIFEST not in archive.namelist():
                raise ValueError(
                    f"{path} holds no credit method. Open it with its learner, as in PPO.load."
                )
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["format"] != FORMAT:
                raise ValueError(
                    f"{path} is in format {manifest['format']}, and this release reads format "
                    f"{FORMAT}. Upgrade delayed-envs."
                )
            state = dict(np.load(io.BytesIO(archive.read(STATE)), allow_pickle=False))
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is cut off, or is not a saved agent: {error}.") from error
    (layer,) = manifest["layers"]
    return Saved(manifest["learner"], layer["name"], layer["options"], part_of(state, "layer0"))


def _plain_number(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A method's options are saved as JSON, which cannot hold {value!r}.")
