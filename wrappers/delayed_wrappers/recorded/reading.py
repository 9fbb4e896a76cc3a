"""Turns recorded arrays, in the layouts that they come in, into `Episodes` and their spaces."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from delayed_plugins import Episodes, map_observations

MAX_CHOICES = 1024


def recorded_episodes(
    observations: Any, actions: Any, rewards: Any, *, dones: Any = None, lengths: Any = None
) -> Episodes:
    """Finished episodes, from one entry for each, or from one row for each step with `dones`.

    An entry has a row for each step, or is padded past its `lengths`. Its observations may have
    one row more, for what followed the last action, and its rewards may be just their total.

    >>> batch = recorded_episodes([[0, 1, 2], [5, 6]], [[1, 0], [1]], [8.0, 3.0])
    >>> batch.rewards, batch.next_observations
    (array([0., 8., 3.]), array([1, 2, 6]))
    """
    if actions is None:
        raise ValueError("Give the actions. If none were recorded, give a 0 for each step.")
    if dones is not None and lengths is not None:
        raise ValueError("Give dones for rows of steps, or lengths for padded episodes, not both.")
    if isinstance(observations, Mapping):
        observations = dict(observations)
    if dones is not None:
        observations, actions, rewards = _split(observations, actions, rewards, dones)
    elif isinstance(observations, dict):
        _check_counts("episodes", **observations)
        observations = [
            dict(zip(observations, e, strict=True))
            for e in zip(*observations.values(), strict=True)
        ]
    _check_counts("episodes", observations=observations, actions=actions, rewards=rewards)
    if lengths is not None:
        _check_counts("episodes", actions=actions, lengths=lengths)
    entries = zip(
        observations,
        actions,
        rewards,
        [None] * len(actions) if lengths is None else lengths,
        strict=True,
    )
    batch = []
    for index, entry in enumerate(entries):
        try:
            batch.append(_episode(*entry))
            if _shapes(batch[-1]) != _shapes(batch[0]):
                raise ValueError(
                    f"its steps hold {_shapes(batch[-1])}, and the first's {_shapes(batch[0])}"
                )
        except ValueError as error:
            raise ValueError(f"Episode {index}: {str(error).rstrip('.')}.") from error
    return Episodes.concatenate(batch)


def space_of(values: Any, most_dimensions: int = 0) -> spaces.Space:
    """For (N, ...) values. Whole numbers in at most `most_dimensions` are taken for choices.

    >>> space_of(np.array([1.0, 3.0])), space_of(np.array([[1, 3]])).shape
    (Discrete(3, start=1), (2,))
    """
    if isinstance(values, dict):
        return spaces.Dict({key: space_of(part) for key, part in values.items()})
    if values.ndim - 1 <= most_dimensions and (values % 1 == 0).all():
        low = values.min(0).astype(np.int64)
        counts = values.max(0).astype(np.int64) - low + 1
        if counts.sum() <= MAX_CHOICES:
            kind = spaces.MultiDiscrete if low.ndim else spaces.Discrete
            return kind(counts, start=low)
    return spaces.Box(-np.inf, np.inf, values.shape[1:])


def _split(observations: Any, actions: Any, rewards: Any, dones: Any) -> list[list[Any]]:
    seen = observations if isinstance(observations, dict) else {"observations": observations}
    _check_counts("steps", **seen | {"actions": actions, "rewards": rewards, "dones": dones})
    ends = np.asarray(dones)
    if ends.size != len(ends) or not np.isin(ends, (0, 1)).all():
        raise ValueError(
            "dones must hold one true or false for each step, of one environment. Leave it out "
            "if the arrays have an entry for each episode."
        )
    if not ends.flat[-1]:
        raise ValueError("The last episode has not ended. Cut it off, or set its last done.")
    stops = np.flatnonzero(ends) + 1
    parts = [slice(*bounds) for bounds in zip([0, *stops[:-1]], stops, strict=True)]
    arrays = map_observations(np.asarray, observations), np.asarray(actions), np.asarray(rewards)
    return [[map_observations(itemgetter(part), each) for part in parts] for each in arrays]


def _check_counts(unit: str, /, **arrays: Sequence[Any]) -> None:
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        listed = ", ".join(f"{name} {count:,}" for name, count in counts.items())
        raise ValueError(f"Each array needs the same number of {unit}, and some. Got {listed}.")


def _episode(observations: Any, actions: Any, rewards: Any, length: Any) -> Episodes:
    actions, rewards = _numbers("actions", actions), _numbers("rewards", rewards).astype(float)
    if actions.ndim == 0:
        raise ValueError("it has no row of steps. If each row is a step, give dones too")
    rows = len(actions)
    steps = rows if length is None else int(length)
    if not 1 <= steps <= rows or (length is not None and steps != length):
        raise ValueError(
            f"it has {rows} actions, and a length of {rows if length is None else length}"
        )
    if rewards.size == 1:
        if length is None and actions.ndim == 1 and (actions % 1).any() and _is_flat(observations):
            raise ValueError(
                "it may be one step. If each row is a step, give dones too, and otherwise give "
                "the actions a last axis"
            )
        rewards = np.pad(rewards.ravel(), (steps - 1, 0))
    elif (rewards.size, len(rewards)) != (rows, rows):
        raise ValueError(f"it has {rows} actions, and rewards of shape {rewards.shape}")

    elif np.nan_to_num(rewards[steps:]).any():
        raise ValueError(f"it has a reward past its length of {steps}. Pad at the end, with 0")

    def until_last(values: Any) -> np.ndarray:
        """One row more than the steps. Where that is not given, nothing changes at the end."""
        seen = _numbers("observations", values)
        if seen.ndim == 0 or len(seen) not in (rows, rows + 1):
            raise ValueError(f"it has {rows} actions, and observations of shape {seen.shape}")
        last = steps if len(seen) > rows else steps - 1
        return _finite("observations", seen[[*range(steps), last]])

    seen = map_observations(until_last, observations)
    before, after = (map_observations(itemgetter(s), seen) for s in (slice(-1), slice(-1, None)))
    taken, paid = _finite("actions", actions[:steps]), rewards.ravel()[:steps]
    return Episodes(
        before, taken, paid, np.array([steps]), after, np.ones(1, bool), np.zeros(1, bool)
    )


def _is_flat(observations: Any) -> bool:
    return not isinstance(observations, dict) and np.ndim(observations) <= 1


def _numbers(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype == object:  # as from a table whose columns differ in type
        array = np.asarray(array.tolist())
    if array.dtype.kind not in "biuf":
        advice = ", or one dict of such arrays" * (name == "observations")
        raise ValueError(f"its {name} must be an array of numbers{advice}, not of {array.dtype}")
    return array.astype(np.uint8) if array.dtype == bool else array


def _finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(f"one of its {name} is NaN or infinite")
    return values


def _shapes(episode: Episodes) -> dict[str, Any]:
    seen = map_observations(lambda values: values.shape[1:], episode.observations)
    return {"observations": seen, "actions": episode.actions.shape[1:]}
