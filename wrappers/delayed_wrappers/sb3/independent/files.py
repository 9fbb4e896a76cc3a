"""The zip of `Independent`: each learner's own zip, and a list of them."""

import io
import json
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delayed_plugins import LEARNERS
from delayed_wrappers.sb3.independent.normalizers import describe
from delayed_wrappers.sb3.saving import HOOKS, TEAM, File, check_format, opened, write_zip

FORMAT = 1


@dataclass(frozen=True)
class Member:
    name: Any
    learner: Any
    content: io.BytesIO
    normalizer: dict[str, Any] | None


def write_team(
    path: File,
    names: Sequence[Any],
    agents: Sequence[Any],
    exclude: Iterable[str] | None,
    include: Iterable[str] | None,
) -> None:
    exclude, include, content = [*(exclude or ()), *HOOKS], list(include or ()), io.BytesIO()
    learners = [LEARNERS.name_of(type(agent)) for agent in agents]
    with zipfile.ZipFile(content, "w") as archive:
        listing = {"format": FORMAT, "agents": names, "learners": learners}
        listing["normalizers"] = [describe(agent.get_vec_normalize_env()) for agent in agents]
        archive.writestr(TEAM, json.dumps(listing, default=str))
        for index, agent in enumerate(agents):
            type(agent).save(agent, own := io.BytesIO(), exclude, include)
            archive.writestr(f"agents/{index}.zip", own.getvalue())
    write_zip(path, content)


def read_team(path: File, learner: Any) -> list[Member]:
    """`learner` stands in for classes that are no plugins."""
    with opened(path) as archive:
        if TEAM not in archive.namelist():
            raise ValueError(f"{path} holds one learner. Open it with its class, as in PPO.load.")
        listing = json.loads(archive.read(TEAM))
        check_format(path, listing["format"], FORMAT)
        if None in listing["learners"] and learner is None:
            raise ValueError(f"A learner saved in {path} is no plugin: pass its class as learner=.")
        classes = [LEARNERS.load(name) if name else learner for name in listing["learners"]]
        contents = [io.BytesIO(archive.read(f"agents/{i}.zip")) for i in range(len(classes))]
        return [*map(Member, listing["agents"], classes, contents, listing["normalizers"])]


def replay_paths(agents: Sequence[Any], path: Path) -> list[tuple[Any, Path]]:
    paths = [
        (agent, path.with_stem(f"{path.stem}-{index}"))
        for index, agent in enumerate(agents)
        if hasattr(agent, "replay_buffer")
    ]
    if not paths:
        raise ValueError("No learner of this team has a replay.")
    return paths
