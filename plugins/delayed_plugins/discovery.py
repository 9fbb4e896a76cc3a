"""Finds plugins by name through entry points. Only the chosen name is imported."""

from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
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
        return sorted(entry_points(group=self.group).names)

    def packages(self, name: str) -> list[str]:
        """The distributions that offer `name`."""
        return sorted(point.dist.name for point in self._points(name) if point.dist)

    def load(self, name: str) -> Any:
        """Import and return the object registered as `name`."""
        points = self._points(name)
        if not points:
            raise PluginError(unknown_name(self.kind, name, self.names()))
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
        for point in entry_points(group=self.group, attr=getattr(target, "__name__", "")):
            if point.module.partition(".")[0] == package and point.load() is target:
                return point.name
        return None

    def _points(self, name: str) -> list[EntryPoint]:
        return list(entry_points(group=self.group, name=name))


METHODS = PluginGroup("delayed_envs.methods", "method")
LEARNERS = PluginGroup("delayed_envs.learners", "learner")
ENVS = PluginGroup("delayed_envs.envs", "environment")
