"""Completing a kept model's files into an export."""

import io
import shutil
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from earl_ray.cache.weights import Weights
from earl_ray.learn.hardware import Hardware
from earl_ray.model.belonging import check_file, checksum, config_files
from earl_ray.model.card import Card, read_card
from earl_ray.model.class_weights import WeighClasses
from earl_ray.model.folder import SavedModel, as_safetensors, needs_pretrained_tensors
from earl_ray.model.model import Model
from earl_ray.settings.registry import RECIPES
from earl_ray.store.model_files import BUFFER, CARD, PRETRAINED, PROGRAM, TENSORS
from earl_ray.trust.calibration import Calibrate
from earl_ray.trust.learnt_samples import LearntSamples

# torch.export would take a batch of one for a fixed size.
_EXAMPLES = 2


def write_export(files: dict[str, bytes], weights: Weights | None, folder: Path, *, with_buffer: bool) -> Card:
    """Fill an empty folder with a saved model's files, its pretrained files and a program for torch alone.

    Unless it is `with_buffer`, it holds no sample, no hash of one, and none of the method's private tensors.
    """
    card = read_card(files[CARD], CARD)
    if weights:
        (folder / PRETRAINED).mkdir()
        for path in weights.files:
            if needs_pretrained_tensors(card) or ".safetensors" not in path.name:
                shutil.copyfile(path, folder / PRETRAINED / path.name)
        is_a_path = ":/" in card.settings["backbone"]
        if is_a_path:
            card.settings["backbone"] = f"{weights.library}:./{PRETRAINED}"
    (folder / CARD).write_bytes(card.as_bytes())
    (folder / TENSORS).write_bytes(files[TENSORS])
    if with_buffer and BUFFER in files:
        (folder / BUFFER).write_bytes(files[BUFFER])
        check_file(folder, BUFFER, card)

    with Model.opened(folder, hardware=Hardware(torch.device("cpu"))) as model:
        # The program computes in fp32, which every machine runs at its usual speed.
        model.architecture.feature_precision = "fp32"
        (folder / PROGRAM).write_bytes(_program_file(model))
        shared = _tensors_to_share(model.saved) if not with_buffer and model.saved.private_tensors else None
    if shared:
        # The old file is removed first, because its tensors may still be mapped into memory.
        (folder / TENSORS).unlink()
        (folder / TENSORS).write_bytes(shared)
    names = [name for name in (TENSORS, BUFFER, PROGRAM, *config_files(folder)) if (folder / name).exists()]
    card.checksums |= {name: checksum(folder / name) for name in names}
    (folder / CARD).write_bytes(card.as_bytes())
    return card


def what_it_holds(folder: Path, card: Card) -> str:
    """Sentences on the training data in an export that was written with its buffer. Empty if it has none."""
    sentences = []
    if (folder / BUFFER).exists():
        sentences.append(f"{BUFFER} holds training samples, which an update needs.")
    if RECIPES[card.built_in_method].private_tensors:
        sentences.append(f"{TENSORS} holds sums and hashes of the training samples, which can give some away.")
    return " ".join(sentences)


def _tensors_to_share(saved: SavedModel) -> bytes:
    """Without the hashes of the samples, and with the private tensors emptied."""
    emptied = {name: saved.tensor(name).new_empty([0] * saved.tensor(name).dim()) for name in saved.private_tensors}
    return as_safetensors(LearntSamples().in_place_of_that_in(saved.tensors) | emptied)


def _program_file(model: Model) -> bytes:
    """The content of `model.pt2`. The model, which must be on the CPU, is of no further use."""
    example = model.architecture.stored_inputs(model.sample_format.examples(_EXAMPLES)).fetch(np.arange(_EXAMPLES))
    network, calibration = model.network, model.calibration
    if calibration:
        network = nn.Sequential(OrderedDict([*network.named_children(), ("calibration", Calibrate(calibration))]))
    if model.saved.card.class_weights:
        network = nn.Sequential(OrderedDict([*network.named_children(), ("weights", WeighClasses(model.saved.card))]))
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
