"""What is saved of a method of either kind."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np


def plain_number(value: Any) -> Any:
    """For `json.dumps`, of an option that it does not know."""
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A method's options are saved as JSON, which cannot hold {value!r}.")


@dataclass(eq=False)
class SavedMethod:
    def state(self) -> dict[str, np.ndarray]:
        """Everything learned, as numeric arrays."""
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take back what `state` returned, in a method that has just been built."""
        if state:
            raise NotImplementedError(f"{type(self).__name__} saves a state but has no restore().")

    @property
    def options(self) -> dict[str, Any]:
        """Every option's value, defaults included."""
        return {
            f.name: getattr(self, f.name) for f in fields(self) if f.init and f.name != "setting"
        }
