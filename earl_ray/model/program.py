"""A model as a `torch.export` program, which runs with torch alone."""

import io
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from earl_ray.model.model import Model
from earl_ray.trust.calibration import Calibrate

# torch.export would take a batch of one for a fixed size.
_EXAMPLES = 2


def program_file(model: Model) -> bytes:
    """The content of `model.pt2`. The model, which must be on the CPU, is of no further use."""
    example = model.architecture.stored_inputs(model.sample_format.examples(_EXAMPLES)).fetch(np.arange(_EXAMPLES))
    network, calibration = model.network, model.calibration
    if calibration:
        network = nn.Sequential(OrderedDict([*network.named_children(), ("calibration", Calibrate(calibration))]))
    _empty_unread_buffers(network, example)

    dynamic_shapes = (dict.fromkeys(model.architecture.free_dimensions, torch.export.Dim.DYNAMIC),)
    program = torch.export.export(network, (example,), dynamic_shapes=dynamic_shapes)
    # The example would be saved as a pickle, and the stack traces name this machine's folders.
    program.example_inputs = None
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)
    # Through memory, because torch's own file writer aborts the process on a full disk.
    content = io.BytesIO()
    torch.export.save(program, content)
    return content.getvalue()


def _empty_unread_buffers(network: nn.Module, example: torch.Tensor) -> None:
    """A head's running sums are far larger than its weights, and only an update needs them."""
    with _Arguments() as arguments:
        network(example)
    for module in network.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            if id(buffer) not in arguments.ids:
                setattr(module, name, buffer.new_empty(0))


class _Arguments(TorchFunctionMode):
    """Notes the identity of everything that is passed to a function or a method of torch."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ids.update(map(id, tree_leaves((args, kwargs))))
        return function(*args, **(kwargs or {}))
