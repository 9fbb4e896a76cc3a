"""Flattens what torch has learned into arrays that need no pickle."""

import json
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

Arrays = dict[str, np.ndarray]


def nest(**parts: Mapping[str, np.ndarray]) -> Arrays:
    """Several sets of arrays as one, named "part/name"."""
    return {f"{part}/{name}": a for part, arrays in parts.items() for name, a in arrays.items()}


def part_of(state: Mapping[str, np.ndarray], part: str) -> Arrays:
    """The inverse of `nest`."""
    prefix = f"{part}/"
    return {name.removeprefix(prefix): a for name, a in state.items() if name.startswith(prefix)}


def training_state(model: nn.Module, optimizer: Optimizer, rng: np.random.Generator) -> Arrays:
    moments = optimizer.state_dict()["state"]
    return nest(
        model=_arrays(model.state_dict()),
        optimizer=nest(**{str(index): _arrays(slots) for index, slots in moments.items()}),
        rng={"json": np.array(json.dumps(rng.bit_generator.state))},
    )


def restore_training(
    state: Mapping[str, np.ndarray],
    model: nn.Module,
    optimizer: Optimizer,
    rng: np.random.Generator,
) -> None:
    model.load_state_dict(_tensors(part_of(state, "model")))
    saved = part_of(state, "optimizer")
    indices = {name.partition("/")[0] for name in saved}
    moments = {int(index): _tensors(part_of(saved, index)) for index in indices}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    rng.bit_generator.state = json.loads(state["rng/json"].item())


def _arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def _tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
