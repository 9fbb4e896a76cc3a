"""Finds plugins by name through entry points. Only the chosen name is imported."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any

from delayed_plugins.options import unknown_name


class PluginError(ValueError):
    """A plugin's name is unknown or claimed twice, or the plugin fails to import."""


@dataclass(frozen=True)
class PluginGroup:
    """One entry-point group; `kind` is what messages call its members."""

    group: str
    kind: str

    def names(self) -> list[str]:
        """Every installed name, sorted. Imports nothing."""
        _scan.cache_clear()  # a plugin may have been installed since, as from a notebook
        return sorted(self._all().names)

    def packages(self, name: str) -> list[str]:
        """The distributions that offer `name`."""
        return sorted(point.dist.name for point in self._points(name) if point.dist)

    def load(self, name: str) -> Any:
        """Import and return the object registered as `name`."""
        if not self._points(name) and name not in (names := self.names()):
            raise PluginError(unknown_name(self.kind, name, names))
        points = self._points(name)
        if len(points) > 1:
            owners = " and ".join(self.packages(name))
            raise PluginError(f"The {self.kind} {name!r} is offered by {owners}. Uninstall one.")
        try:
            return points[0].load()
        except Exception as error:
            raise PluginError(
                f"The {self.kind} {name!r} from {self.packages(name)[0]} fails to load: "
                f"{type(error).__name__}: {error}"
            ) from error

    def name_of(self, target: object) -> str | None:
        """The name that `target` is registered as, among plugins of its own top-level package."""
        package = getattr(target, "__module__", "").partition(".")[0]
        for point in self._all().select(attr=getattr(target, "__name__", "")):
            if point.module.partition(".")[0] == package and point.load() is target:
                return point.name
        return None

    def _points(self, name: str) -> list[EntryPoint]:
        return list(self._all().select(name=name))

    def _all(self) -> EntryPoints:
        return _scan(self.group, tuple(sys.path))


@lru_cache(maxsize=8)
def _scan(group: str, search_path: tuple[str, ...]) -> EntryPoints:
    """Reading every installed package takes 10 ms, and each environment made would repeat it."""
    return entry_points(group=group)


METHODS = PluginGroup("delayed_envs.methods", "method")
LEARNERS = PluginGroup("delayed_envs.learners", "learner")
ENVS = PluginGroup("delayed_envs.envs", "environment")
REWARDS = PluginGroup("delayed_envs.rewards", "reward")
"""Scores of a reply, for `Dialogue-v0`."""
TEAMS = PluginGroup("delayed_envs.teams", "team task")
"""Those of `ENVS` that PettingZoo's registry lists, which must be known without importing them."""
