"""TensorBoard's files, made from a run's CSV files, so that they can also be added later."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from delayed_baselines.folders import METRICS, PROGRESS, read_result
from delayed_plugins.files import write_atomically

PREFIX = "events.out.tfevents."


def has_tensorboard() -> bool:
    return find_spec("tensorboard") is not None


def write_events(folder: Path) -> None:
    """Add a file of the rows that earlier files lack: TensorBoard rereads no replaced file."""
    if not has_tensorboard():
        return
    result = read_result(folder)
    frames = result["final"]["frames"]
    numbers = (path.name.removeprefix(PREFIX) for path in folder.glob(f"{PREFIX}*"))
    written = max((int(number) for number in numbers if number.isdigit()), default=0)
    # A failed run will go back to its checkpoint, and TensorBoard cannot.
    if frames <= written or result["status"] == "failed":
        return
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    content = io.BytesIO()
    writer = RecordWriter(content)
    seconds = result["final"]["seconds"]
    start = (folder / METRICS).stat().st_mtime - seconds
    writer.write(Event(wall_time=start, file_version="brain.Event:2").SerializeToString())
    for step, scalars in (
        *_scalars(folder / METRICS, "frames", "episodes/"),
        *_scalars(folder / PROGRESS, "time/total_timesteps", ""),
    ):
        if step > written:
            event = Event(wall_time=start + seconds * step / frames, step=step)
            for tag, value in scalars.items():
                event.summary.value.add(tag=tag, simple_value=value)
            writer.write(event.SerializeToString())
    write_atomically(folder / f"{PREFIX}{frames:013}", content.getvalue())


def _scalars(path: Path, step_column: str, prefix: str) -> Iterator[tuple[int, dict[str, float]]]:
    for row in csv.DictReader(path.read_text("utf-8").splitlines()):
        step, scalars = int(float(row.pop(step_column, None) or 0)), {}
        for name, text in row.items():
            with suppress(ValueError):  # an empty cell, or text
                scalars[prefix + name] = float(text)
        yield step, scalars
