"""The forecast network's input: a row of (observation, the action that led to it, time)."""

import numpy as np
import torch
from torch import Tensor

from delayed_plugins import Episodes, Setting
from delayed_wrappers.nets.encoding import check_finite, encode, encode_steps, encoded_width
from delayed_wrappers.nets.scan import sums_by_episode
from delayed_wrappers.trt.statistics import Averages, variance

# A feature's spread counts as at least this share of its range, or a rare one would be huge.
MIN_SPREAD = 0.1


def training_rows(setting: Setting, episodes: Episodes) -> Tensor:
    """(N, width) for whole episodes: at the last observation nothing is left to forecast."""
    steps, actions = encode_steps(setting, episodes), encoded_width(setting.action_space)
    seen, done = steps[:, :-actions], steps[:, -actions:].roll(1, 0)
    done[episodes.starts] = 0
    time = torch.as_tensor(episodes.time).to(seen)
    return check_finite(torch.cat([seen, done, time[:, None]], 1))


def scoring_rows(setting: Setting, pieces: Episodes, time: np.ndarray) -> Tensor:
    """(N + B, width): each piece's rows and then its last observation's, at the given `time`."""
    last_seen = encode(setting.observation_space, pieces.last_observations, setting.device)
    last_done = encode(setting.action_space, pieces.actions[pieces.ends], setting.device)
    last_rows = torch.cat([last_seen, last_done, last_seen.new_zeros(len(pieces), 1)], 1)
    steps = training_rows(setting, pieces).split(pieces.lengths.tolist())
    rows = torch.cat(
        [part for pair in zip(steps, last_rows.split(1), strict=True) for part in pair]
    )
    rows[:, -1] = torch.as_tensor(time)
    return rows


class RowUnits(Averages):
    """The centre and spread of each column, so that observations may come in any units."""

    def add(self, rows: Tensor, episodes: Episodes, share: float) -> np.ndarray:
        """Take in whole episodes' rows, and return (B, width): each episode's mean row."""
        sums = sums_by_episode(rows, episodes)
        summary = torch.cat([torch.stack([rows.amin(0), rows.amax(0), rows.square().sum(0)]), sums])
        low, high, squares, *totals = summary.cpu().numpy().astype(np.float64)
        self.values["low"] = np.minimum(low, self.values.get("low", low))
        self.values["high"] = np.maximum(high, self.values.get("high", high))
        length = episodes.lengths.mean()
        self.update(share, sum=np.mean(totals, 0), squares=squares / len(episodes), length=length)
        return np.array(totals) / episodes.lengths[:, None]

    @property
    def extent(self) -> np.ndarray:
        return self["high"] - self["low"]

    def current(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Each column's centre and spread, and an episode's mean length."""
        length, extent = self["length"], self.extent
        centre = self["sum"] / length
        # No variance exceeds this bound; a float32 estimate far from zero can.
        spread = np.minimum(variance(centre, self["squares"] / length), extent**2 / 4)
        return centre, np.sqrt(spread + (MIN_SPREAD * extent) ** 2), float(length)
