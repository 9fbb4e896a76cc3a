"""A pretend accelerator, to catch mixed devices and count transfers where there is no GPU.

Torch's meta and fake tensors hold no numbers, so no training can run on them. Here the numbers
stay on the CPU, a tensor's storage carries a mark, and every torch call is held to CUDA's rules.
"""

import sys
from collections import Counter

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps")  # SB3 would swap a missing "cuda" for the CPU
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero"}
INDEXING = {"__getitem__", "__setitem__"}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def is_on_device(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "on_device")


def is_device(value):
    return isinstance(value, str | torch.device) and str(value) == str(DEVICE)


def marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().on_device = True
    return result


class SimulatedGPU(TorchFunctionMode):
    """`uploads` lists the bytes of each copy to the device that our packages asked for, and
    `waits` counts, by function, the times that they waited for it."""

    def __init__(self):
        super().__init__()
        self.uploads, self.waits = [], Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        any_there = any(map(is_on_device, tensors))
        if name == "__get__" and func.__self__ is Tensor.device and any_there:
            return DEVICE
        if name in ("numpy", "__array__") and any_there:
            raise TypeError("A tensor on the device must go through cpu() before numpy().")
        if name in ("to", "cpu"):
            return self._move(name, args, kwargs)
        if is_device(kwargs.get("device")) and name != "_parse_to":
            made = func(*args, **kwargs | {"device": "cpu"})
            is_copy = name in ("tensor", "as_tensor") and not any_there
            return self._upload(made) if is_copy else marked(made)
        if not any_there:
            return func(*args, **kwargs)
        self._check(name, args, tensors)
        result = func(*args, **kwargs)
        return marked(result) if not tensors or name not in MAY_MIX else result

    def _check(self, name, args, tensors):
        on_host = [each for each in tensors if each.ndim and not is_on_device(each)]
        if name == "gru":  # a packed sequence's batch sizes belong on the host
            on_host = [each for each in on_host if each is not args[1] or each.is_floating_point()]
        if name in READS:
            self._wait()
        if name in INDEXING and is_on_device(args[0]):
            return  # indices and assigned values may come from the host
        if on_host and name not in MAY_MIX:
            raise RuntimeError(f"{name} got tensors on both the device and the CPU.")

    def _move(self, name, args, kwargs):
        tensor, *targets = [*args, *kwargs.values()]
        places = [t for t in targets if isinstance(t, str | torch.device | Tensor)]
        dtypes = [t.dtype if isinstance(t, Tensor) else t for t in targets]
        dtype = next((each for each in dtypes if isinstance(each, torch.dtype)), tensor.dtype)
        was_there = is_on_device(tensor)
        goes_there = any(is_device(p) or is_on_device(p) for p in places)
        if not places and name == "to":
            goes_there = was_there
        result = tensor.to(dtype)
        if goes_there == was_there:
            return marked(result) if was_there else result
        if goes_there:
            return self._upload(result)
        self._wait()
        return result.clone()

    def _upload(self, tensor):
        if _our_caller():
            self.uploads.append(tensor.nbytes)
            self._wait()  # a copy from ordinary memory blocks
        return marked(tensor.clone())

    def _wait(self):
        if caller := _our_caller():
            self.waits[caller] += 1


def _our_caller():
    """Our function that made this torch call, directly or through SB3's `obs_as_tensor`."""
    frame = sys._getframe()
    while frame.f_globals["__name__"] in (__name__, "stable_baselines3.common.utils"):
        frame = frame.f_back
    return frame.f_code.co_qualname if frame.f_globals["__name__"].startswith("delayed_") else None
