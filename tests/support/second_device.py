"""A pytest plugin that puts models on a second device, which computes on the CPU and refuses what CUDA refuses.

    python -m pytest -p tests.support.second_device tests/test_estimator.py

Like a GPU, it rounds the inputs of a convolution to TF32. torch cannot unregister a device, so it needs its own
process.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
COPIES = (aten.copy_.default, aten._to_copy.default)
# A tensor on a GPU may be indexed by tensors on the host.
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
# TF32 has 10 of fp32's 23 bits of mantissa.
TF32_MASK = -(2**13)


class DeviceTensor(torch.Tensor):
    """A tensor that claims to be on the second device, and has its values in `on_host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, on_host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            on_host.shape,
            strides=on_host.stride(),
            storage_offset=on_host.storage_offset(),
            dtype=on_host.dtype,
            device=torch.device(NAME, 0),
        )
        tensor.on_host = on_host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.on_host})"

    def tolist(self):
        return self.on_host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a device tensor to numpy. Use Tensor.cpu() first.")
        return self.on_host.detach().numpy()

    def __deepcopy__(self, memo):
        copy = DeviceTensor(self.on_host.clone())
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol):
        """As a checkpoint has it, once it is loaded with map_location="cpu"."""
        return self.on_host.__reduce_ex__(protocol)


class Factories(TorchDispatchMode):
    """Sees the operations that have no tensor on the device yet, such as `zeros(device=...)`."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


def compute(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_device = any(isinstance(each, DeviceTensor) for each in tensors)
    target = kwargs.get("device")
    writes_device = reads_device if target is None else target.type == NAME
    if not (reads_device or writes_device):
        return operation(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation}: expected a generator of the device, and found one of the CPU")
    if reads_device and not may_mix(operation, args, tensors):
        raise RuntimeError(f"{operation}: expected all tensors to be on the same device")

    host_args, host_kwargs = tree_map_only(DeviceTensor, host_values, (args, kwargs))
    if target is not None:
        host_kwargs["device"] = torch.device("cpu")
    if operation is aten.convolution.default:
        host_args = (*map(as_tf32, host_args[:2]), *host_args[2:])
    result = operation(*host_args, **host_kwargs)
    if not writes_device:
        return result
    changed = {id(host_values(each)): each for each in tensors} if operation._schema.is_mutable else {}
    return tree_map_only(
        torch.Tensor, lambda each: changed[id(each)] if id(each) in changed else DeviceTensor(each), result
    )


def may_mix(operation, args, tensors):
    """Whether CUDA would take those of the tensors that are on the host."""
    if operation in COPIES:
        return True
    needs_first_on_device = operation in INDEXING or operation._schema.is_mutable
    if needs_first_on_device and type(args[0]) in (torch.Tensor, torch.nn.Parameter):
        return False
    operands = [args[0], *args[2:3]] if operation in INDEXING else tensors
    return all(isinstance(each, DeviceTensor) or each.dim() == 0 for each in operands)


def host_values(tensor):
    return tensor.on_host if isinstance(tensor, DeviceTensor) else tensor


def as_tf32(tensor):
    return (tensor.view(torch.int32) & TF32_MASK).view(torch.float32) if tensor.dtype == torch.float32 else tensor


@pytest.fixture(scope="session", autouse=True)
def second_device():
    """The device, which is from now on the best one, and the one that the contract is checked on."""
    _setup_privateuseone_for_python_backend(NAME)
    # Else torch.tensor(values, device=...) would copy where the mode does not see it.
    torch._C._set_only_lift_cpu_tensors(True)
    # Else Module.double() would assign to each parameter's `data`, and leave its `on_host` as it was.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    # The mode holds only in this thread.
    torch.autograd.set_multithreading_enabled(False)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]

    from earl_ray.learn import hardware
    from earl_ray.testing.trials import CPU

    device = torch.device(NAME, 0)
    hardware.best_device = lambda: device
    # The device has no autocast kernels, so it must not inherit the bf16 of the CPU that it runs on.
    hardware.Hardware._has_native_bf16 = lambda self: False
    object.__setattr__(CPU, "device", device)
    with Factories():
        yield device
