"""Reads TD errors from a learner's own `train`, and weights its critic's loss.

SB3's losses take no weights. But in every learner the sampled rewards spread into the target, and
the target first meets a tensor that needs a gradient in the loss: that tensor is the prediction.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


class LossTap:
    """One batch's TD errors: averaged over critics, and between the means of any quantiles."""

    def __init__(self, weights: Tensor | None) -> None:
        self._weights = weights
        self._errors: list[Tensor] = []

    def mark(self, tensor: Tensor) -> Tensor:
        target = tensor.as_subclass(_Target)
        target.tap = self
        return target

    def errors(self) -> np.ndarray:
        if not self._errors:
            raise RuntimeError(
                "Prioritized replay found no TD error: this learner's train() never compares "
                "a prediction with a target made by torch from the sampled rewards."
            )
        first, *others = self._errors
        return sum(others, first).cpu().numpy() / len(self._errors)

    def meet(self, target: Tensor, prediction: Tensor) -> Tensor:
        """Note the errors; return `prediction` with each sample's gradient weighted."""
        if prediction.shape[:1] != target.shape[:1]:
            raise RuntimeError(
                f"Prioritized replay cannot pair predictions of shape {tuple(prediction.shape)} "
                f"with targets of shape {tuple(target.shape)}: the batch must be the first axis."
            )
        self._errors.append((_row_means(target) - _row_means(prediction)).abs_())
        if self._weights is None:
            return prediction
        # A view, so that any other use of the prediction is left unweighted.
        weights, view = self._weights.view(-1, *[1] * (prediction.ndim - 1)), prediction[:]
        view.register_hook(weights.mul)
        return view


class _Target(Tensor):
    """The rewards, and whatever is computed from them without a gradient."""

    tap: LossTap

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            target = next(each for each in operands(args, kwargs) if type(each) is cls)
            tap = target.tap
            if torch.is_grad_enabled() and any(map(_is_prediction, (*args, *kwargs.values()))):

                def met(value: Any) -> Any:
                    return tap.meet(target, value) if _is_prediction(value) else value

                return func(*map(met, args), **{name: met(v) for name, v in kwargs.items()})
            result = func(*args, **kwargs)
            return tap.mark(result) if type(result) is Tensor else result


def _is_prediction(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def operands(args: Any, kwargs: Any) -> list[Any]:
    """A torch call's arguments, with those in lists, as `torch.cat` takes them."""
    values = *args, *kwargs.values()
    return [each for v in values for each in (v if isinstance(v, list | tuple) else (v,))]


def _row_means(tensor: Tensor) -> Tensor:
    rows = tensor.detach().reshape(len(tensor), -1)
    return rows.mean(1) if rows.shape[1] > 1 else rows[:, 0]
