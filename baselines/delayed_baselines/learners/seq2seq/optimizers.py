"""Adam, Muon, or the paper's Ranger."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from torch import nn

Kind = Literal["adam", "muon", "ranger"]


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


class MuonAndAdam:
    """Muon (Jordan et al., 2024) for the matrices between hidden layers, and Adam for the rest."""

    def __init__(self, hidden: list[nn.Parameter], others: list[nn.Parameter]) -> None:
        muon = torch.optim.Muon(
            hidden, momentum=0.9, weight_decay=0, adjust_lr_fn="match_rms_adamw"
        )
        self._parts = {"muon": muon, "adam": _adam(others)}

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self._parts.values() for group in part.param_groups]

    def step(self) -> None:
        for part in self._parts.values():
            part.step()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])


Optimizer = torch.optim.Optimizer | MuonAndAdam


def make_optimizer(kind: Kind, trunk: nn.Module, head: nn.Module) -> Optimizer:
    parameters = [*trunk.parameters(), *head.parameters()]
    if kind != "muon":
        return Ranger(parameters) if kind == "ranger" else _adam(parameters)
    hidden = [
        *(p for name, p in trunk.named_parameters() if p.ndim == 2 and "embedding" not in name),
        *(p for name, p in head.named_parameters() if name.endswith("hidden.weight")),
    ]
    return MuonAndAdam(hidden, [p for p in parameters if all(p is not own for own in hidden)])


def _adam(parameters: list[nn.Parameter]) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, betas=(0.9, 0.99), fused=True)
