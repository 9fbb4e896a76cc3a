"""Flattens what torch has learned into arrays that need no pickle."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from delayed_wrappers.arrays import Arrays, generator_state, nest, part_of, restore_generator


def training_state(model: nn.Module, optimizer: Optimizer, rng: np.random.Generator) -> Arrays:
    moments = optimizer.state_dict()["state"]
    return nest(
        model=_arrays(model.state_dict()),
        optimizer=nest(**{str(index): _arrays(slots) for index, slots in moments.items()}),
        rng=generator_state(rng),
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
    restore_generator(part_of(state, "rng"), rng)


def _arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def _tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
