"""A module whose buffers take their sizes from the data."""

from typing import Any

import torch
from torch import nn


class GrowingModule(nn.Module):
    """Its buffers may change size as it learns, so loading a `state_dict` gives them the sizes that were saved."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_take_saved_sizes)

    def append(self, name: str, rows: Any) -> None:
        """Add rows to the end of a buffer."""
        buffer = self.get_buffer(name)
        setattr(self, name, torch.cat([buffer, torch.as_tensor(rows).to(buffer)]))


def grows(module: nn.Module) -> bool:
    """Whether any part of the module is a `GrowingModule`. Such a module cannot be restored tensor by tensor."""
    return any(isinstance(each, GrowingModule) for each in module.modules())


def _take_saved_sizes(module: nn.Module, state: dict[str, torch.Tensor], prefix: str, *_: Any) -> None:
    for name, buffer in list(module.named_buffers(recurse=False)):
        if prefix + name in state:
            setattr(module, name, buffer.new_empty(state[prefix + name].shape))
