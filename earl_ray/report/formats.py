"""A table as Markdown, CSV and LaTeX, in which a name stays text whatever it holds."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from earl_ray.report.parts import Entry, Table
from earl_ray.results.words import inert

# A longer table becomes a longtable, which may break across pages.
_ROWS_ON_A_PAGE = 45
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # After the end of a row, these would be read as its options.
    **{sign: f"{{{sign}}}" for sign in "[]*`"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r'\texttt{"}'},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\N{MINUS SIGN}": "$-$"},
    "\N{GREEK SMALL LETTER ALPHA}": r"$\alpha$",
    **{"\N{UPWARDS ARROW}": r"$\uparrow$", "\N{DOWNWARDS ARROW}": r"$\downarrow$"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
# The LaTeX command for each accent.
_ACCENTS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING MACRON}": "=",
    "\N{COMBINING BREVE}": "u",
    "\N{COMBINING DOT ABOVE}": ".",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING DOUBLE ACUTE ACCENT}": "H",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING CEDILLA}": "c",
}


def as_markdown(table: Table) -> str:
    """The table under its title, with its note below."""

    def line(entries: Sequence[Entry]) -> str:
        return f"| {' | '.join(map(_markdown_entry, entries))} |"

    lines = [line([Entry(name) for name in table.header]), "|---" * len(table.header) + "|", *map(line, table.entries)]
    return "\n".join([f"### {_markdown(table.title)}", "", *lines, "", _markdown(table.note)]).rstrip() + "\n"


def as_csv(table: Table) -> str:
    """The table's unrounded `data` if it has any, and otherwise its rows."""
    frame = table.data
    if frame is None:
        texts = [[f"{entry.text} {entry.aside}".strip() for entry in row] for row in table.entries]
        frame = pd.DataFrame(texts, columns=list(table.header))
    # As objects, so that whole numbers beside a null stay whole.
    frame = frame.astype(object).map(inert).rename(columns=inert)
    return frame.to_csv(index=False, lineterminator="\r\n", float_format="%.12g")


def as_latex(table: Table) -> str:
    """The table for `\\input`. Its first line is a comment with the text for a caption."""

    def line(entries: Sequence[Entry]) -> str:
        return " & ".join(map(_latex_entry, entries)) + r" \\"

    is_long = len(table.rows) > _ROWS_ON_A_PAGE
    kind = "longtable" if is_long else "tabular"
    lines = [
        f"% {_latex(table.title)}. {_latex(table.note)}".rstrip(),
        rf"% Needs \usepackage{{booktabs{',longtable' if is_long else ''}}}",
        rf"\begin{{{kind}}}{{{'l' * len(table.header)}}}",
        r"\toprule",
        line([Entry(name) for name in table.header]),
        r"\midrule\endhead" if is_long else r"\midrule",
        *(("\\midrule\n" if index in table.rules else "") + line(row) for index, row in enumerate(table.entries)),
        r"\bottomrule",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def code_point(character: str) -> str:
    """What stands in for a character that a font lacks."""
    return f"(U+{ord(character):04X})"


def _markdown_entry(entry: Entry) -> str:
    text = f"**{_markdown(entry.text)}**" if entry.bold else _markdown(entry.text)
    return f"{text} {_markdown(entry.aside)}".strip()


def _latex_entry(entry: Entry) -> str:
    text = rf"\textbf{{{_latex(entry.text)}}}" if entry.bold else _latex(entry.text)
    return rf"{text} {{\scriptsize {_latex(entry.aside)}}}" if entry.aside else text


def _markdown(text: str) -> str:
    # An underscore inside a word starts no emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    """ASCII only, so that it compiles with any engine and font encoding."""
    composed = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, composed)))


def _latex_character(character: str) -> str:
    if character in _LATEX or " " <= character <= "~":
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return code_point(character)
