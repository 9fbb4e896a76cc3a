"""Adam, or the paper's Ranger."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import nn

Kind = Literal["adam", "ranger"]


class Ranger(torch.optim.RAdam):
    """RAdam under Lookahead (Zhang et al., 2019): every sixth step goes halfway back."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__(parameters, betas=(0.95, 0.999), eps=1e-5)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        moving = [each for each in self.param_groups[0]["params"] if each.grad is not None]
        firsts = {each: each.clone() for each in moving if not self.state[each]}
        super().step(closure)
        for parameter in moving:
            state = self.state[parameter]
            slow = state.setdefault("slow", firsts.get(parameter))
            if state["step"] % 6 == 0:
                parameter.copy_(slow.lerp_(parameter, 0.5))


def make_optimizer(kind: Kind, *modules: nn.Module) -> torch.optim.Optimizer:
    parameters = [each for module in modules for each in module.parameters()]
    if kind == "ranger":
        return Ranger(parameters)
    return torch.optim.Adam(parameters, betas=(0.9, 0.99), fused=True)
