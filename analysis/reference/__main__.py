"""`python -m analysis.reference` writes the reference. With `--check` it only names the pages that are stale."""

import argparse
import sys
from pathlib import Path

from analysis.reference import interfaces, tables

_PAGES = {
    "settings.md": tables.settings_page,
    "methods.md": tables.methods_page,
    "columns.md": tables.columns_page,
    "commands.md": interfaces.commands_page,
    "python.md": interfaces.python_page,
}
_NOTICE = "<!-- Generated from the code by `python -m analysis.reference`. Edit the code, not this page. -->"


def main() -> int:
    """Return 1 if `--check` finds a stale page."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "docs" / "reference")
    options = parser.parse_args()

    stale = []
    for name, blocks in _PAGES.items():
        path = options.folder / name
        text = "\n\n".join([_NOTICE, *blocks()]) + "\n"
        if not options.check:
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            stale.append(name)
    if stale:
        print(f"Stale: {', '.join(stale)}. Run python -m analysis.reference.")
    return 1 if stale else 0


if __name__ == "__main__":
    sys.exit(main())
