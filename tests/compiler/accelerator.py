"""A fake accelerator. Its tensors hold real values, and refuse what those of a GPU refuse.

torch can be given such a device only once and for good, so this module belongs in a process of its own.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

torch.utils.backend_registration._setup_privateuseone_for_python_backend("fake")
torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor then moves its result where a mode sees it
DEVICE = torch.device("fake", 0)
aten = torch.ops.aten
TAKE_CPU_INDEXES = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


class FakeTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"fake {self.held!r}"

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError("fake tensors work only inside `Accelerator`")


class Accelerator(TorchDispatchMode):
    def __init__(self, has_float64=True):
        super().__init__()
        self.has_float64 = has_float64

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_here = any(isinstance(tensor, FakeTensor) for tensor in tensors)
        strays = [tensor for tensor in tensors if not isinstance(tensor, FakeTensor) and tensor.ndim]
        if function is aten.copy_.default or function in TAKE_CPU_INDEXES:
            is_here = isinstance(args[0], FakeTensor)
        elif is_here and strays:
            raise RuntimeError(f"{function} got tensors on two devices")
        plain_args, plain_kwargs = tree_map_only(FakeTensor, lambda tensor: tensor.held, (args, kwargs))
        if kwargs.get("device") is not None:
            is_here, plain_kwargs["device"] = kwargs["device"].type == DEVICE.type, torch.device("cpu")
        results = function(*plain_args, **plain_kwargs)
        if not is_here:
            return results
        if not self.has_float64 and torch.float64 in [getattr(r, "dtype", 0) for r in tree_leaves(results)]:
            raise TypeError(f"{function} gave float64, which this device does not have")
        results = tree_map_only(torch.Tensor, FakeTensor, results)
        return return_and_correct_aliasing(function, args, kwargs, results)
