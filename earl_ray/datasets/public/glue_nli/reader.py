"""Reading the six tasks of natural language inference: a folder for each, or one table of all their pairs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from earl_ray.datasets.layout import Layout, named
from earl_ray.datasets.public.glue_nli import GLUE_NLI, NLI_TASKS
from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.tables.reading import read_table, read_text

Pair = tuple[str, str, str]  # premise, hypothesis, label

# What the makers call these columns.
_PREMISE = ("premise", "sentence1", "question", "sentence_a")
_HYPOTHESIS = ("hypothesis", "sentence2", "sentence", "sentence_b")
_LABEL = ("gold_label", "label", "entailment_judgment", "entailment_label")
_ENDING = r"(-\d+-of-\d+)?\.(tsv|txt|jsonl|parquet)"
# The stems of file names, in the order in which they are preferred. GLUE withholds the labels of its test sets.
# SICK.txt holds all of SICK's splits.
_TRAIN = (r"(.*_)?train", "sick")
_TEST = {
    "sick": (r"sick_test_annotated|test", r"sick_trial|validation", "sick"),
    "scitail": (r"(.*_)?test", r"(.*_)?dev|validation"),
    "others": (r"(.*_)?(dev|validation)(_matched)?",),
}
# The columns of the files that have no header.
_HEADERS_LEFT_OUT = {"scitail": ["premise", "hypothesis", "label"]}
_NUMBERS = {name: number for number, name in enumerate(GLUE_NLI.class_names)}
# Annotators who did not agree left no label.
_NO_LABEL = ("-", "")


def _split(pairs_by_task: dict[str, list[Pair]]) -> Split:
    rows = [
        (premise.strip(), hypothesis.strip(), f"{task}:{label.strip().lower()}", number)
        for number, task in enumerate(NLI_TASKS)
        for premise, hypothesis, label in pairs_by_task[task]
        if label.strip() not in _NO_LABEL
    ]
    if unknown := {row[2] for row in rows} - set(_NUMBERS):
        raise ValueError(f"{min(unknown)[:60]} is not one of its labels")
    if absent := set(range(len(NLI_TASKS))) - {row[3] for row in rows}:
        raise ValueError(f"{list(NLI_TASKS)[min(absent)]} lacks training or test pairs")
    premises, hypotheses, labels, tasks = zip(*rows, strict=True)
    texts = pa.table(
        {"text": pa.array(premises, pa.large_string()), "text_pair": pa.array(hypotheses, pa.large_string())}
    )
    return Split(texts, np.array([_NUMBERS[label] for label in labels]), tasks=np.array(tasks))


def _columns(name: str, header: list[str]) -> list[str]:
    found = [next((each for each in names if each in header), "") for names in (_PREMISE, _HYPOTHESIS, _LABEL)]
    if not all(found):
        raise ValueError(f"{name} needs columns for the premise, the hypothesis and the label")
    return found


def _pairs(directory: Directory, name: str, task: str, is_test: bool) -> Iterator[Pair]:
    if name.lower().endswith((".parquet", ".jsonl")):
        table = read_table(directory, name, []).with_class_names("label")
        yield from zip(*(table.texts(each).to_pylist() for each in _columns(name, list(table.columns))), strict=True)
        return
    # These files quote nothing, and SNLI's lines differ in length, so they are not CSV.
    lines = [line.rstrip("\r").split("\t") for line in read_text(directory, name).split("\n") if line.strip()]
    header = _HEADERS_LEFT_OUT.get(task) or [cell.lower() for cell in lines.pop(0)]
    premise, hypothesis, label = map(header.index, _columns(name, header))
    for row, cells in enumerate(lines):
        if len(cells) <= max(premise, hypothesis, 2):
            raise ValueError(f"{name}, row {row + 1} is cut short")
        if "semeval_set" not in header or cells[-1].strip() == ("TEST" if is_test else "TRAIN"):
            # Lines differ in length, so a label in the last column is taken from the end.
            yield cells[premise], cells[hypothesis], cells[-1 if label == len(header) - 1 else label]


def _read_folders(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    def pairs(task: str, is_test: bool) -> list[Pair]:
        folder = named(names, f"{task}.*/")[0]
        files = (directory / folder).files_below(2)
        # SciTail comes in several forms side by side.
        files = named(files, "(.*/)?tsv_format/.*") or files
        for stem in _TEST.get(task, _TEST["others"]) if is_test else _TRAIN:
            if found := named(files, rf"(.*/)?({stem}){_ENDING}"):
                shards = named(found, r".*\.parquet") or [min(found, key=lambda name: (name.count("/"), name))]
                return [pair for name in shards for pair in _pairs(directory, folder + name, task, is_test)]
        raise ValueError(f"{folder} has no file of {'development' if is_test else 'training'} pairs")

    train, test = (_split({task: pairs(task, is_test) for task in NLI_TASKS}) for is_test in (False, True))
    return Dataset(facts, train, test)


def _read_pairs(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    table = read_table(directory, names[0], ["task"])
    columns = ("task", "split", "premise", "hypothesis", "label")
    if not all(column in table for column in columns):
        raise ValueError(f"{names[0]} needs the columns {', '.join(columns)}")
    train: dict[str, list[Pair]] = {task: [] for task in NLI_TASKS}
    test: dict[str, list[Pair]] = {task: [] for task in NLI_TASKS}
    for row, (task, split, *pair) in enumerate(zip(*(table.texts(each).to_pylist() for each in columns), strict=True)):
        if task.lower() not in NLI_TASKS or split.lower() not in ("train", "dev", "validation", "test"):
            raise ValueError(f"{table.where(row)}: task must be one of {', '.join(NLI_TASKS)}, and split train or dev")
        pairs_by_task = train if split.lower() == "train" else test
        pairs_by_task[task.lower()].append((pair[0], pair[1], pair[2]))
    return Dataset(facts, _split(train), _split(test))


LAYOUTS = [
    Layout("pairs.parquet", (r".*pairs.*\.(parquet|csv|tsv|jsonl)",), _read_pairs),
    Layout("MNLI/, SICK/, RTE/, SciTail/, QNLI/ and SNLI/", tuple(f"{task}.*/" for task in NLI_TASKS), _read_folders),
]
