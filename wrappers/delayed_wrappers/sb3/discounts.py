"""Makes sure that a learner bootstraps with each window's own discount."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from delayed_wrappers.sb3.weighting import operands


class DiscountWatch:
    """A `train` of someone's own may use gamma, which is wrong for a window and raises nothing."""

    def __init__(self) -> None:
        self.are_used = self._were_given = False

    def watch(self, discounts: Tensor) -> Tensor:
        watched, self._were_given = discounts.as_subclass(_Watched), True
        watched.watch = self
        return watched

    def check(self) -> None:
        is_wrong, self._were_given = self._were_given and not self.are_used, False
        if is_wrong:
            raise RuntimeError(
                "This learner's train() ignores replay_data.discounts, so its N-step targets "
                "would be wrong. Use them in place of gamma, as SB3's learners do."
            )


class _Watched(Tensor):
    watch: DiscountWatch

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        for each in operands(args, kwargs):
            if isinstance(each, cls):
                each.watch.are_used = True
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)
