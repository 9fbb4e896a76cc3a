"""RUDDER's return decomposition, by differences of predictions (Arjona-Medina et al., 2019)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from delayed_plugins import Episodes, check_range
from delayed_wrappers.nets.replayed import ReplayedModel

# The paper's cells have no forget gate. Ours start with it all but shut, and with the input gate
# nearly so, or a long episode would saturate them.
INPUT_BIAS, FORGET_BIAS = -3.0, 8.0
PADDED_STEPS = 2**16  # at once


def redistributed(gains: np.ndarray, episodes: Episodes) -> np.ndarray:
    """(N,) g(t) - g(t - 1), from (N,) `gains` g with g(-1) = 0; the rest of G is spread evenly."""
    differences = np.diff(gains, prepend=0)
    differences[episodes.starts] = gains[episodes.starts]
    rest = episodes.returns - gains[episodes.ends]
    return differences + episodes.per_step(rest / episodes.lengths)


class ReturnPredictor(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.embed, self.read = nn.Linear(width, hidden), nn.Linear(hidden, 1)
        self.lstm = nn.LSTM(hidden, hidden)
        with torch.no_grad():
            gates = self.lstm.get_parameter("bias_ih_l0").view(4, hidden)
            gates[0], gates[1] = INPUT_BIAS, FORGET_BIAS

    def forward(self, inputs: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """Packed (N, width) steps -> each episode's (T,) predictions."""
        steps, count = self.embed(inputs).relu().split(list(lengths)), PADDED_STEPS // max(lengths)
        predictions = []
        for first in range(0, len(steps), max(count, 1)):
            part = list(steps[first : first + max(count, 1)])
            padded = self.read(self.lstm(nn.utils.rnn.pad_sequence(part))[0])
            predictions += [padded[: len(each), index, 0] for index, each in enumerate(part)]
        return predictions


@dataclass(eq=False)
class RUDDER(ReplayedModel):
    """credit(t) = g(t) - g(t - 1), where an LSTM g predicts the return at every step.

    g starts from the mean return. What it does not explain is spread evenly.
    """

    step_weight: float = 0.5
    """Of the mean error over all steps, beside the last step's."""

    keeps_return = True

    def __post_init__(self) -> None:
        check_range("step_weight", self.step_weight, 0, 1000)
        super().__post_init__()

    def credit(self, episodes: Episodes) -> np.ndarray:
        return redistributed(self._gains(episodes), episodes)

    def explain(self, episode: Episodes) -> Mapping[str, np.ndarray]:
        return {"predicted return": self._totals.mean[0].item() + self._gains(episode)}

    @torch.no_grad()
    def _gains(self, episodes: Episodes) -> np.ndarray:
        """(N,) the predicted return less the mean one."""
        if not self._has_met_reward:
            return np.zeros(len(episodes.rewards))
        outputs = torch.cat(self._network(self._inputs(episodes), episodes.lengths.tolist()))
        return (self._totals.spread()[0] * outputs).cpu().numpy().astype(np.float64)

    def _build(self, width: int) -> nn.Module:
        return ReturnPredictor(width, self.hidden)

    def _loss(self, episodes: Sequence[Tensor]) -> tuple[Tensor, int]:
        inputs, _ = self._inputs_and_rewards(episodes)
        returns = torch.stack([rows[:, -1].sum() for rows in episodes])
        targets = self._totals.standardise_(returns[:, None].repeat(1, 3))[:, 0]
        predictions = self._network(inputs, list(map(len, episodes)))
        errors = [(g - target).square() for g, target in zip(predictions, targets, strict=True)]
        losses = [each[-1] + self.step_weight * each.mean() for each in errors]
        return torch.stack(losses).mean(), len(inputs)
