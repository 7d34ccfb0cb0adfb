"""`python -m tests.golden` pins the results of new cases, and of those whose trial id has changed."""

import json
import sys
import tempfile
from pathlib import Path

import torch

from tests.golden.trials import CASES, PINNED, measure, name_of, read_pinned, save_tiny_vit, within_tolerance

torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder:
    tiny_vit = save_tiny_vit(Path(folder, "vit"))
    results = {name_of(case): measure(case, tiny_vit) for case in CASES}

for name, pinned in read_pinned().items():
    if name in results and results[name]["trial_id"] == pinned["trial_id"]:
        if results[name] != within_tolerance(pinned):
            sys.exit(f"The numbers of {name} changed under the same trial id. Raise the method's revision.")
        results[name] = pinned

lines = [f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items()]
PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
