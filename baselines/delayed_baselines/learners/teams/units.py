"""Puts episodes into the networks' units, and values back into the reward's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from delayed_baselines.learners.teams.batch import Batch, Layout, lambda_returns
from delayed_wrappers.nets.moments import Moments


class Units(nn.Module):
    """Running moments of the observations, any state, and the discounted returns."""

    def __init__(self, layout: Layout, observations: Moments) -> None:
        super().__init__()
        self.layout, self.observations = layout, observations
        self.states, self.returns = Moments(layout.state), Moments(1)

    def observe(self, tables: Sequence[Tensor], gamma: float) -> Tensor:
        """Take in new episodes. Returns how far each one's return is from the usual, squared."""
        if not torch.cat(list(tables)).square().sum().isfinite():
            raise ValueError("An observation or reward is NaN, infinite or too large to square.")
        firsts = tables[0].new_empty(len(tables))
        for part in self.layout.parts(tables):
            batch = self.layout.batch([tables[index] for index in part])
            returns = lambda_returns(batch, torch.zeros_like(batch.rewards[..., None]), gamma, 1)
            steps = batch.is_step.nonzero(as_tuple=True)
            self.observations.add(batch.observations[steps].flatten(0, 1))
            self.states.add(batch.states[steps])
            self.returns.add(returns[steps])
            firsts[part] = returns[0, :, 0]
        return (firsts - self.returns.mean).square()

    def standardised(self, batch: Batch) -> Batch:
        """In place."""
        self.observations.standardise_(batch.observations)
        self.states.standardise_(batch.states)
        return batch

    @property
    def scale(self) -> Tensor:
        spread = self.returns.spread()
        return torch.where(spread > 0, spread, 1)

    def value(self, outputs: Tensor) -> Tensor:
        return self.returns.mean + self.scale * outputs

    def output(self, values: Tensor) -> Tensor:
        return (values - self.returns.mean) / self.scale
