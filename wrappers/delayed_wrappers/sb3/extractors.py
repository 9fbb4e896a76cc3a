"""Features extractors for observations that SB3's own do not suit."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class GridExtractor(BaseFeaturesExtractor):
    """Encodes MiniGrid's (width, height, 3) codes with the CNN of the published TRT agent.

    The codes are names, not amounts, so each is made one-hot first. In a Dict, `"image"` is the
    grid, and the other entries are appended to its features.

    >>> GridExtractor(spaces.Box(0, 11, (7, 7, 3), "uint8")).features_dim
    64
    """

    codes: torch.Tensor

    def __init__(self, observation_space: spaces.Space) -> None:
        parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        grid: Any = parts.get("image", observation_space)
        if not _is_grid(grid):
            raise ValueError(
                "GridExtractor needs codes of shape (width, height, 3), at least 7x7 and with an "
                f"upper bound under 255 (SB3 takes that for a picture), got {grid}."
            )
        codes = torch.arange(int(grid.high.max()) + 1)
        cnn = nn.Sequential(
            *(nn.Conv2d(3 * len(codes), 16, 2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 2), nn.ReLU(), nn.Conv2d(32, 64, 2), nn.ReLU(), nn.Flatten()),
        )
        others = {key: part for key, part in parts.items() if key != "image"}
        size = cnn(torch.zeros(1, 3 * len(codes), *grid.shape[:2])).shape[1]
        super().__init__(observation_space, size + sum(map(spaces.flatdim, others.values())))
        self.cnn, self.other_keys = cnn, list(others)
        self._has_seen_codes = False
        self.register_buffer("codes", codes)

    def forward(self, observations: Any) -> torch.Tensor:
        grid = observations["image"] if isinstance(observations, dict) else observations
        planes = (grid.unsqueeze(-1) == self.codes).flatten(-2).float()
        # Only once, because reading the answer makes a GPU wait.
        if not self._has_seen_codes and planes.count_nonzero() != grid.numel():
            raise ValueError(
                "The grid holds values that are no codes. Use VecNormalize(norm_obs=False)."
            )
        self._has_seen_codes = True
        features = self.cnn(planes.permute(0, 3, 1, 2))
        return torch.cat([features, *(observations[k].flatten(1) for k in self.other_keys)], 1)


def _is_grid(space: Any) -> bool:
    shape = space.shape if isinstance(space, spaces.Box) else ()
    return len(shape) == 3 and shape[2] == 3 and min(shape[:2]) >= 7 and space.high.max() < 255
