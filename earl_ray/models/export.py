"""Completing a kept model's files into an export."""

import io
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from earl_ray.data.weights import Weights
from earl_ray.models.folder import Export
from earl_ray.results.card import BUFFER, CARD, PRETRAINED, PROGRAM, TENSORS, Card, read_card
from earl_ray.trial.features import encoder_inputs
from earl_ray.trial.keeping import as_safetensors

_CPU = torch.device("cpu")


def write_export(files: dict[str, bytes], weights: Weights | None, folder: Path, *, with_buffer: bool) -> Card:
    card = read_card(files[CARD], CARD)
    if weights:
        (folder / PRETRAINED).mkdir()
        for path in weights.files:
            shutil.copyfile(path, folder / PRETRAINED / path.name)
        if ":/" in card.settings["backbone"]:
            card.settings["backbone"] = f"{weights.library}:./{PRETRAINED}"
    (folder / CARD).write_bytes(card.as_bytes())
    (folder / TENSORS).write_bytes(files[TENSORS])
    if with_buffer and BUFFER in files:
        (folder / BUFFER).write_bytes(files[BUFFER])
    export = Export(folder)
    network = export.network(_CPU)
    # A new file, because the old one is still mapped.
    (folder / TENSORS).unlink()
    (folder / TENSORS).write_bytes(as_safetensors(network.state_dict()))
    # Through memory, because torch's own file writer aborts the process on a full disk.
    program = io.BytesIO()
    torch.export.save(_program(export, network), program)
    (folder / PROGRAM).write_bytes(program.getbuffer())
    return card


def _program(export: Export, network: torch.nn.Module) -> torch.export.ExportedProgram:
    example, any_size = export.example(), torch.export.Dim.DYNAMIC
    if isinstance(example, pa.Table):
        assert export.weights
        tokens = encoder_inputs(example, export.weights, export.settings.max_tokens or 0, _CPU).fetch(np.arange(2))
        program = torch.export.export(network, (tokens,), dynamic_shapes=({0: any_size, 2: any_size},))
    else:
        program = torch.export.export(network, (torch.from_numpy(example),), dynamic_shapes=({0: any_size},))
    # They would be saved as a pickle, and the traces name this machine's folders.
    program.example_inputs = None
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    return program
