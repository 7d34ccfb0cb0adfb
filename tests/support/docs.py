"""Following a page of the manual, as a reader would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.trials import ROOT

# The line before a fenced block, the block's language, and its text.
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def script_of(page):
    """A shell script that runs the page's `sh` and `python` blocks, and saves those that it says to save."""
    steps = []
    for lead, language, text in BLOCK.findall((ROOT / page).read_text()):
        if shown := re.fullmatch(r"This is `(.+)`:", lead):
            assert (ROOT / shown[1]).read_text() == text, f"{page} shows an outdated {shown[1]}"
        elif saved := re.fullmatch(r"Save (?:this|it) as `(.+)`:", lead):
            steps.append(f"printf %s {shlex.quote(text)} > {saved[1]}")
        elif language == "python":
            steps.append(f"python -c {shlex.quote(text)}")
        elif language == "sh":
            steps.append(text)
    return "\n".join(steps)


def follow(page, folder, environment=None):
    """Run the page in this folder, and return all that it printed."""
    environment = environment or {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-exc", script_of(page)], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
