"""Toy episodes and a toy policy, to try a method on."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from delayed_plugins import Episodes, Observations, Setting, map_observations
from delayed_wrappers.nets.encoding import encode

MAX_STEPS = 12
SPACES: list[tuple[spaces.Space, spaces.Space]] = [
    (spaces.Box(-1, 1, (4,)), spaces.Discrete(3)),
    (spaces.Dict(at=spaces.Discrete(3), map=spaces.Box(0, 1, (2, 2))), spaces.Box(-1, 1, (2,))),
    (spaces.Discrete(5, start=1), spaces.MultiDiscrete([2, 3])),
]


def sample_episodes(setting: Setting, count: int, seed: int) -> Episodes:
    """Finished episodes of 1 to `MAX_STEPS` steps, which pay at the end for their first action.

    Only after a good one does the observation change. Some other steps pay a little. There is
    something to learn, so that credit is not trivial.
    """
    rng = np.random.default_rng(seed)
    lengths = np.array([1, MAX_STEPS, *rng.integers(2, MAX_STEPS, count - 2)])
    steps, ends = lengths.sum(), lengths.cumsum() - 1

    def draw(space: spaces.Space, rows: int) -> Any:
        team = space if setting.n_agents is None else batch_space(space, setting.n_agents)
        batch = batch_space(team, rows)
        batch.seed(int(rng.integers(2**31)))
        drawn = batch.sample()
        return np.array(drawn) if isinstance(drawn, tuple) else drawn

    actions, seen = draw(setting.action_space, steps), setting.observation_space
    first = actions.reshape(steps, -1)[ends - lengths + 1, 0]
    rewards = (rng.random(steps) < 0.1) * rng.normal(size=steps)
    is_good = first > first.mean()
    rewards[ends] = 10 * is_good - 2
    rewards[ends[1] + 1 : ends[2] + 1] = 0  # as most episodes of a sparse task
    rows = np.where(np.repeat(is_good, lengths), np.arange(steps), np.repeat(ends, lengths))
    observations = map_observations(itemgetter(rows), draw(seen, steps))
    is_cut = rng.random(count) < 0.25
    return Episodes(observations, actions, rewards, lengths, draw(seen, count), ~is_cut, is_cut)


def piece(episode: Episodes, start: int, stop: int) -> Episodes:
    """Steps `start` to `stop` of one episode, which is still running unless they are its last."""
    is_end, steps = stop == episode.lengths[0], slice(start, stop)
    return Episodes(
        map_observations(itemgetter(steps), episode.observations),
        episode.actions[steps],
        episode.rewards[steps],
        np.array([stop - start]),
        map_observations(itemgetter(slice(stop - 1, stop)), episode.next_observations),
        episode.terminated & is_end,
        episode.truncated & is_end,
    )


@dataclass(frozen=True)
class FixedPolicy:
    """A `PolicyView` that never learns."""

    space: spaces.Space
    device: str

    def feature_tensor(self, observations: Observations) -> Any:
        return encode(self.space, observations, self.device)

    def features(self, observations: Observations) -> np.ndarray:
        return self.feature_tensor(observations).cpu().numpy()

    def values(self, episodes: Episodes) -> np.ndarray:
        return 1 + self.features(episodes.observations)[:, 0]
