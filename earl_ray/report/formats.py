"""A table as Markdown, CSV and LaTeX, in which a name stays text whatever it holds."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from earl_ray.report.parts import Entry, Table
from earl_ray.results.words import inert

_ROWS_ON_A_PAGE = 45
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # After the end of a row, these would be read as its options.
    **{sign: f"{{{sign}}}" for sign in "[]*`"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r'\texttt{"}'},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\N{MINUS SIGN}": "$-$"},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def as_markdown(table: Table) -> str:
    def line(entries: Sequence[Entry]) -> str:
        texts = (
            f"{f'**{_markdown(text)}**' if bold else _markdown(text)} {_markdown(aside)}".strip()
            for text, bold, aside in entries
        )
        return f"| {' | '.join(texts)} |"

    lines = [line([Entry(name) for name in table.header]), "|---" * len(table.header) + "|", *map(line, table.entries)]
    return "\n".join([f"### {_markdown(table.title)}", "", *lines, "", _markdown(table.note)]).rstrip() + "\n"


def as_csv(table: Table) -> str:
    frame = table.data
    if frame is None:
        texts = [[f"{entry.text} {entry.aside}".strip() for entry in row] for row in table.entries]
        frame = pd.DataFrame(texts, columns=list(table.header))
    # As objects, so that whole numbers beside a null stay whole.
    frame = frame.astype(object).map(inert).rename(columns=inert)
    return frame.to_csv(index=False, lineterminator="\r\n", float_format="%.12g")


def as_latex(table: Table) -> str:
    def line(entries: Sequence[Entry]) -> str:
        texts = (
            (rf"\textbf{{{_latex(text)}}}" if bold else _latex(text))
            + (rf" {{\scriptsize {_latex(aside)}}}" if aside else "")
            for text, bold, aside in entries
        )
        return " & ".join(texts) + r" \\"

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
    return f"(U+{ord(character):04X})"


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
