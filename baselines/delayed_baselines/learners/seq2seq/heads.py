"""The Q head: quantiles (Dabney et al., 2018), dueling (Wang et al., 2016) and noisy layers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

NOISE_SCALE = 0.4


class NoisyLinear(nn.Linear):
    """With factorised Gaussian noise of a learned scale (Fortunato et al., 2018), if `noisy`."""

    def __init__(self, inputs: int, outputs: int, noisy: bool) -> None:
        super().__init__(inputs, outputs)
        self.noisy = noisy
        if noisy:
            self.weight_scale = nn.Parameter(
                torch.full_like(self.weight, NOISE_SCALE / inputs**0.5)
            )
            self.bias_scale = nn.Parameter(torch.full_like(self.bias, NOISE_SCALE / outputs**0.5))

    def drawn(self, with_noise: bool) -> tuple[Tensor, Tensor]:
        """The weight and the bias: a fresh draw, or the means."""
        if not (self.noisy and with_noise):
            return self.weight, self.bias
        normal = torch.randn(sum(self.weight.shape), device=self.weight.device)
        by_output, by_input = (normal.sign() * normal.abs().sqrt()).split(self.weight.shape)
        weight = torch.addcmul(self.weight, self.weight_scale, by_output.outer(by_input))
        return weight, torch.addcmul(self.bias, self.bias_scale, by_output)


class Values(NamedTuple):
    """Z[i, a, q] = features[i] . weight[a, q] + bias[a, q] + shift[i, q], left unmultiplied.

    Training needs every action's mean but only one action's quantiles, and both are linear in
    the weights. So no (states, actions, quantiles) tensor is ever made.
    """

    features: Tensor
    weight: Tensor
    bias: Tensor
    shift: Tensor

    def means(self) -> Tensor:
        """(N, actions) Q."""
        own = functional.linear(self.features, self.weight.mean(1), self.bias.mean(1))
        return own + self.shift.mean(1, keepdim=True)

    def quantiles(self, actions: Tensor) -> Tensor:
        """(N, quantiles) of one action in each state."""
        products = self.weight.index_select(0, actions) * self.features[:, None]
        return products.sum(-1) + self.bias.index_select(0, actions) + self.shift


class QHead(nn.Module):
    def __init__(
        self, width: int, actions: int, quantiles: int, dueling: bool, noisy: bool
    ) -> None:
        super().__init__()
        self.quantiles, self.dueling = quantiles, dueling
        self.advantage = NoisyLinear(width, actions * quantiles, noisy)
        if dueling:
            self.advantage_hidden = NoisyLinear(width, width, noisy)
            self.value_hidden = NoisyLinear(width, width, noisy)
            self.value = NoisyLinear(width, quantiles, noisy)

    def forward(self, states: Tensor, with_noise: bool = False) -> Values:
        """(N, width) states, which share one draw of the noise."""

        def apply(layer: NoisyLinear, inputs: Tensor) -> Tensor:
            return functional.linear(inputs, *layer.drawn(with_noise))

        drawn = self.advantage.drawn(with_noise)
        weight, bias = (part.unflatten(0, (-1, self.quantiles)) for part in drawn)
        if not self.dueling:
            return Values(states, weight, bias, states.new_zeros(len(states), self.quantiles))
        features = functional.mish(apply(self.advantage_hidden, states))
        value = apply(self.value, functional.mish(apply(self.value_hidden, states)))
        mean_advantage = functional.linear(features, weight.mean(0), bias.mean(0))
        return Values(features, weight, bias, value - mean_advantage)
