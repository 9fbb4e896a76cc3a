"""Features extractors for observations that SB3's own do not suit."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional

from delayed_plugins import check_range
from delayed_plugins.tokens import EMPTY, is_dialogue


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


class DialogueExtractor(BaseFeaturesExtractor):
    """Embeds a `source` and the `reply` so far, whose token ids SB3 would take for amounts.

    Each is the sum of its tokens' vectors, scaled by a vector for each place so that order counts.
    The reply's last token is a third feature. With no loop over time, a step stays cheap.

    >>> from delayed_plugins import Tokens
    >>> words = Tokens(["yes", "no"], 12)
    >>> DialogueExtractor(spaces.Dict(source=words, reply=words), width=32).features_dim
    96
    """

    def __init__(self, observation_space: Any, width: int = 64) -> None:
        if not is_dialogue(observation_space):
            raise ValueError(
                f"DialogueExtractor needs a source and a reply as Tokens, got {observation_space}."
            )
        check_range("width", width, 2, 4096)
        super().__init__(observation_space, 3 * width)
        parts = observation_space.spaces.items()
        # Row 0 is for an empty place.
        self.words = nn.ModuleDict({k: nn.Embedding(len(p.words) + 1, width) for k, p in parts})
        self.places = nn.ParameterDict({k: 1 + torch.randn(p.length, width) for k, p in parts})
        self._has_seen_ids = False

    def forward(self, observations: dict[str, torch.Tensor]) -> torch.Tensor:
        # Only once, because reading the answer makes a GPU wait.
        if not self._has_seen_ids and any(part.frac().any() for part in observations.values()):
            raise ValueError("The token ids have been scaled. Use VecNormalize(norm_obs=False).")
        self._has_seen_ids = True
        ids = {key: observations[key].long() - EMPTY for key in ("source", "reply")}
        features = [
            (self.words[key](rows) * self.places[key] * (rows > 0)[..., None]).sum(1)
            for key, rows in ids.items()
        ]
        last = ((ids["reply"] > 0).sum(1, keepdim=True) - 1).clamp(min=0)
        features.append(self.words["reply"](ids["reply"].gather(1, last)[:, 0]))
        return functional.layer_norm(torch.stack(features, 1), features[0].shape[1:]).flatten(1)
