"""Completing a kept model's files into an export."""

import io
import shutil
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from earl_ray.data.weights import Weights
from earl_ray.learn.hardware import Hardware
from earl_ray.models.calibration import Calibrate
from earl_ray.models.model import Model
from earl_ray.models.samples import random_samples
from earl_ray.results.card import BUFFER, CARD, PRETRAINED, PROGRAM, TENSORS, Card, read_card

# torch.export would take a batch of one for a fixed size.
_EXAMPLES = 2


def write_export(files: dict[str, bytes], weights: Weights | None, folder: Path, *, with_buffer: bool) -> Card:
    """Fill an empty folder with a saved model's files, its pretrained files and a program for torch alone."""
    card = read_card(files[CARD], CARD)
    if weights:
        (folder / PRETRAINED).mkdir()
        for path in weights.files:
            shutil.copyfile(path, folder / PRETRAINED / path.name)
        is_a_path = ":/" in card.settings["backbone"]
        if is_a_path:
            card.settings["backbone"] = f"{weights.library}:./{PRETRAINED}"
    (folder / CARD).write_bytes(card.as_bytes())
    (folder / TENSORS).write_bytes(files[TENSORS])
    if with_buffer and BUFFER in files:
        (folder / BUFFER).write_bytes(files[BUFFER])

    with Model.opened(folder, hardware=Hardware(torch.device("cpu"))) as model:
        # The program computes in fp32, which every machine runs at its usual speed.
        model.architecture.feature_precision = "fp32"
        # Through memory, because torch's own file writer aborts the process on a full disk.
        program = io.BytesIO()
        torch.export.save(_program(model), program)
    (folder / PROGRAM).write_bytes(program.getbuffer())
    return card


def _program(model: Model) -> torch.export.ExportedProgram:
    known = model.architecture.sample_format
    example = model.architecture.stored_inputs(random_samples(known, _EXAMPLES)).fetch(np.arange(_EXAMPLES))
    # The batch may have any size, and a text any number of tokens.
    free_dimensions = (0, 2) if known.kind == "text" else (0,)
    dynamic_shapes = (dict.fromkeys(free_dimensions, torch.export.Dim.DYNAMIC),)
    network, calibration = model.whole_network(), model.assess().calibration
    if calibration:
        network = nn.Sequential(OrderedDict([*network.named_children(), ("calibration", Calibrate(calibration))]))
    program = torch.export.export(network, (example,), dynamic_shapes=dynamic_shapes)
    # The example would be saved as a pickle, and the stack traces name this machine's folders.
    program.example_inputs = None
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)
    return program
