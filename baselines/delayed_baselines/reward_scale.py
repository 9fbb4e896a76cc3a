"""What VecNormalize has learned of a run's rewards, which SB3's zip leaves out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from delayed_wrappers.sb3.independent.team import learners_of

MOMENTS = ("mean", "var", "count")


def reward_scale(agent: Any) -> dict[str, Any] | None:
    """VecNormalize's moments of the returns: numbers, or lists if there are several learners."""
    scales = _scales(agent)
    moments = {name: np.squeeze([getattr(s, name) for s in scales]).tolist() for name in MOMENTS}
    return moments if scales else None


def restore_reward_scale(agent: Any, saved: Mapping[str, Any]) -> None:
    for index, scale in enumerate(_scales(agent)):
        vars(scale).update({name: np.ravel(saved[name])[index].item() for name in MOMENTS})


def _scales(agent: Any) -> list[Any]:
    normalizers = (
        getattr(each, "get_vec_normalize_env", lambda: None)() for each in learners_of(agent)
    )
    return [normalizer.ret_rms for normalizer in normalizers if normalizer]
