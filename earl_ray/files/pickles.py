"""Lists of labels in a pickle, taken from its opcodes. Unpickling would run whatever the file asks for."""

import io
import pickletools
import zipfile

import numpy as np


def labels_in_torch_file(content: bytes, at_most: int) -> dict[str, np.ndarray]:
    """The NumPy arrays of 64-bit integers in a dict that `torch.save` wrote, as the CIFAR-N files are."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            member = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            pickled = archive.open(member).read(at_most)
    except (zipfile.BadZipFile, StopIteration):
        raise ValueError("it is not a CIFAR-N file") from None
    arrays, key = {}, None
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name != "BINUNICODE" or not isinstance(argument, str):
            continue
        if "label" in argument and argument.isidentifier():
            key = argument
        elif key and "\0" in argument and len(argument) % 8 == 0:
            arrays[key], key = np.frombuffer(argument.encode("latin-1"), "<i8"), None
    if not arrays:
        raise ValueError("it holds no NumPy array of labels, as a CIFAR-N file does")
    return arrays
