import numpy as np
import pandas as pd
import pytest

import earl_ray
from earl_ray.datasets.sources import load_dataset
from earl_ray.settings.search import read_search
from earl_ray.testing.trials import finish
from tests.support.files import as_bytes, custom, measurements, picture, save
from tests.support.trials import ROOT, begin, bit_equal, state_of

TABLE = measurements()
CLEAN = TABLE.to_csv(index=False)
SAVED = {
    "semicolons.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted_commas.csv": TABLE.to_csv(index=False, decimal=","),
    "tabs.TSV": TABLE.to_csv(index=False, sep="\t"),
    "bom_crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf16.txt": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "windows.csv": CLEAN.encode("cp1252"),
    "title.csv": "Label\nExported, today\n\n" + CLEAN,
    "padded_title.csv": "Measurements,,,,\n,,,,\n" + CLEAN.replace("\n", "\n,,,,\n\n", 3),
    "header_case.csv": CLEAN.replace("label", " LABEL ").replace("x", "X"),
    "joined.csv": TABLE[:9].to_csv(index=False) + "\ufeff" + TABLE[9:].to_csv(index=False),
    "other_labels.csv": TABLE.assign(clean_label=1, TrueLabel=2, label_2=3).to_csv(),
    "spaces.csv": CLEAN.replace(",", ", "),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "apart_accents.csv": CLEAN.replace("é", "e\u0301", 3),
    "with_index.csv": TABLE.to_csv(),
    "with_ids.csv": TABLE.assign(ID=TABLE.index, order_id=TABLE.index * 7, customerId=TABLE.index, note="n/a")
    .iloc[:, ::-1]
    .to_csv(),
    "lines.jsonl": TABLE.to_json(orient="records", lines=True),
    "plain.parquet": TABLE.to_parquet(),
    "named_index.parquet": TABLE.assign(id=1).set_index(pd.Index(np.arange(40) ** 2, name="key")).to_parquet(),
    "label_index.parquet": TABLE.set_index("label").to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    dataset = custom(save(tmp_path / name, SAVED[name]))
    assert dataset.facts.class_names == ("NA", "b", "c", "café")
    assert np.array_equal(dataset.train.inputs, TABLE.iloc[dataset.train.rows, :4])
    is_same = dataset.fingerprint == custom(save(tmp_path / "clean.csv", CLEAN)).fingerprint
    # An audit repeats the ids, so other ids are other data.
    assert is_same == (dataset.train.names is None)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_texts_keep_their_separators_quotes_and_lines(tmp_path, separator):
    texts = ["a, b, c, d, e, f", "'tis, so, so", 'say "no"; go', "two\nlines", "# not, a, comment", "NA", "boys'"] * 2
    table = pd.DataFrame({"text": texts, "label": [1, 2] * 7, "split": ["train"] * 12 + ["Test"] * 2})
    dataset = load_dataset("custom", str(save(tmp_path / "texts.csv", table.to_csv(sep=separator, index=False))))
    assert dataset.train.inputs["text"].to_pylist() == texts[:12] and not dataset.noisy_test_labels


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "7", "1.000"], [1234.5, 7, 1000]),
        (["1,234.5", "+7", "1,000"], [1234.5, 7, 1000]),
        (["1 234 567,5", "\N{MINUS SIGN}2", "1e3"], [1234567.5, -2, 1000]),
        (["1.234", "2.500", "3"], [1.234, 2.5, 3]),
        (["TRUE", "false", "True"], [1, 0, 1]),
    ],
)
def test_numbers_as_they_are_written(tmp_path, cells, values):
    table = pd.DataFrame({"x": [*cells, cells[0]], "label": list("abab"), "split": ["train"] * 3 + ["test"]})
    assert custom(save(tmp_path / "table.csv", table.to_csv(sep=";"))).train.inputs[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,label\n1,a\n2,\n3,b", "row 2: label is missing"),
        ("x,label\n1,a\n2,b\nthree,b", "row 3: x is 'three', not a number"),
        ("1.5,red,a\n2.5,red,b\n3,blue,b", "seems to have no header"),
        ("0,0,a\n0,1,b\n3,1,a", "seems to have no header"),
        ("x,label\n1,a\ninf,b\n3,b", "row 2: x is 'inf'"),
        ("x;label\n950;a\n1,200;b", "row 2: x is 1,200, and its mark may be"),
        ("x;label\n950;a\n1.200;b", "row 2: x is 1.200, and its mark may be"),
        ("x,label\n1,a\n2,5,b", "row 2 has more cells"),
        ("x,label\n1,0\n2,1\n3,NA\n4,NA", "row 3: label is 'NA'"),
        ("x,label\n1,0\n2,1\n3,about 1", "row 3: label is 'about 1'"),
        ("x,label\n1,a\n2,#REF!", "row 2: label is '#REF!'"),
        ("x,label\n1,[0]\n2,[1]", "row 1: label is '.0.'"),
        *((f"x;y;label\n1;{cell};a", "row 1: y is '.*', not a") for cell in ("5%", "$5", "1,5 €", "5 kg", "(5)", "5-")),
        ("label,x\na,1\nb,2\nTotal,3", "row 3 starts with 'Total'"),
        ('text\tlabel\n"Open\ta\nshut"\tb\n', "row 1: a quotation mark opens"),
        ("x," * 10_000 + "label\n", "over the limit of .* columns"),
        ("x,kind\n1,a", "no column label.*x, kind"),
        ("x,label,Label\n1,a,b", "two columns named label"),
        ("user_id,label\nAda,a\nBo,b", "no column with inputs.*user_id .an id"),
        ("x,label\n1,cat\n2,Cat", "differ only in letter case: 'cat' for 'Cat'"),
        ("x,label\n1,a\n2,a", "at least two classes"),
        ("x,label\n1,a\n2,b", "single sample"),
        ("x,label,split\n1,a,train\n2,b,tset", "row 2: split is 'tset'"),
        ("x,label,task\n1,a,may\n2,b,june\n3,a,may", "order of its tasks is unclear"),
        ("x,label,task\n1,a,0\n2,b,", "row 2: task is missing"),
        ('text\tlabel\n"So" he said\ta\n"Open\tb\n', "quotation mark"),
        ("image,label\n" + "gone.png,a\ngone.png,b\n" * 2, "no file gone.png"),
        ("x,label\n" + "".join(f"1,{number}\n" for number in range(5001)), "over the limit of 5,000"),
        ("x,label\n", "no rows"),
        ("\n", "is empty"),
        ("", "is empty"),
        ("text,label\nあ、い,猫\n".encode("shift-jis"), "Save it as UTF-8"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(earl_ray.InputError, match=message):
        custom(save(tmp_path / "table.csv", content))


@pytest.mark.parametrize("separator", [";", "\t"])
def test_commas_in_unquoted_text_do_not_separate(tmp_path, separator):
    rows = [("text", "label"), *[(f"a, b, c, e\u0301 {number}", number % 2) for number in range(6)]]
    path = save(tmp_path / "texts.csv", "".join(f"{text}{separator}{label}\n" for text, label in rows))
    assert [text[:-2] for text in load_dataset("custom", str(path)).train.inputs["text"].to_pylist()] == [
        "a, b, c, é"
    ] * 4


def test_json_lines_may_have_many_keys(tmp_path):
    table = pd.DataFrame(np.eye(4, 300)).assign(label=list("abab"))
    assert custom(save(tmp_path / "t.jsonl", table.to_json(orient="records", lines=True))).train.array.shape == (2, 300)


def test_labels_as_numpy_and_r_write_them(tmp_path):
    dataset = custom(save(tmp_path / "t.csv", "x,label,true_label\n1,1.2e+01,NA\n2,0E+00,12\n3,12,NA\n4,0,12\n"))
    assert dataset.facts.class_names == ("0", "12") and sorted(dataset.train.true_labels) == [-1, 1]


def test_what_is_doubtful_is_said(tmp_path):
    table = TABLE.assign(label=["cafe", *TABLE.label[1:]], target=lambda rows: rows.label.factorize()[0], constant=1)
    said = custom(save(tmp_path / "t.csv", table.to_csv().encode("cp1252"))).description
    assert "read off target;" in said and "read as windows-1252" in said and "mistyped: 'cafe'." in said


@pytest.mark.parametrize("axis", ["[1,000]", "[1,500, 2,500]"])
def test_a_thousands_comma_does_not_split_a_number_in_a_search(tmp_path, axis):
    with pytest.raises(earl_ray.InputError, match=r"line 1: 1,.00 may be one number or two"):
        read_search(save(tmp_path / "s.yaml", f"grid: {{buffer_size: {axis}}}"))
    assert read_search(save(tmp_path / "s.yaml", "grid: {buffer_size: [50,100]}")).grid == {"buffer_size": [50, 100]}


def test_class_names_reach_the_store_and_noisy_test_labels_are_declared(tmp_path):
    row = earl_ray.run(dataset="custom", data=save(tmp_path / "t.csv", CLEAN), store=tmp_path / "s", batch_size=8)
    assert (row.backbone, row.tasks, row.faa, row.noisy_test_labels) == ("mlp", 2, 100, True)
    assert row.purity is None and row.realised_noise_rate is None
    tasks, buffer = (pd.read_parquet(tmp_path / "s" / name) for name in ("tasks", "buffer"))
    assert [list(names) for names in tasks.class_names] == [["NA", "b"], ["c", "café"]]
    assert buffer.label_name.tolist() == TABLE.label[buffer.sample_id].tolist() and buffer.true_label.isna().all()


def test_true_labels_are_for_measuring_only(tmp_path):
    noisy = TABLE.assign(
        true_label=TABLE.label, kind=TABLE.label.where(TABLE.index >= 8, TABLE.label.shift(-1)), label=3
    )
    given = {"dataset": "custom", "label_column": "Kind", "epochs": 2}
    known = begin(data=str(save(tmp_path / "known.csv", noisy.to_csv())), **given)
    unknown = begin(data=str(save(tmp_path / "unknown.csv", noisy.drop(columns="true_label").to_csv())), **given)
    row, rows = finish(known).row, known._dataset.train.rows
    assert row["realised_noise_rate"] == np.mean(rows < 8) > 0 and not row["noisy_test_labels"]
    assert finish(unknown).row["purity"] is None and bit_equal(state_of(known), state_of(unknown))
    assert known._dataset.train.inputs.shape[1] == 4


def test_numbers_are_standardised_by_the_first_tasks_training_rows(tmp_path):
    table = TABLE.assign(split=["train"] * 32 + ["test"] * 8, x0=TABLE.x0 + 1e12, constant=5)
    training = begin(method="earl_plus", data=str(save(tmp_path / "table.parquet", table.to_parquet())))
    first = table[table.label.isin(["NA", "b"]) & (table.split == "train")][["constant", "x0", "x1", "x2", "x3"]]
    standardise = training.trainer.learner.bench.inputs.preprocess.table_inputs
    np.testing.assert_allclose(standardise.mean, first.mean(), rtol=1e-12)
    np.testing.assert_allclose(standardise.scale, (1 / first.std(ddof=0)).replace(np.inf, 0), rtol=1e-4)


@pytest.mark.parametrize("tasks", [(2, 10), ("week 2", "week 10"), ("may", "june"), ("30/01/2026", "01/02/2026")])
def test_a_task_column_gives_the_order_and_classes_may_recur(tmp_path, tasks):
    first = TABLE[TABLE.label != "c"].assign(task=tasks[0])
    table = pd.concat([first, TABLE[TABLE.label.isin(["c", "b"])].assign(task=tasks[1])], ignore_index=True)
    given = {"dataset": "custom", "data": save(tmp_path / "table.csv", table.to_csv()), "epochs": 2, "noise_rate": 0.5}
    earl_ray.run(**given, method="er", buffer_size=99, store=tmp_path / "store")
    results = earl_ray.load(tmp_path / "store")
    assert [list(names) for names in results.tasks.class_names] == [["NA", "b", "café"], ["b", "c"]]
    assert set(results.buffer.query("sample_id >= 30").label_name) == {"b", "c"}
    with pytest.raises(earl_ray.InputError, match="has 2 tasks"):
        earl_ray.run(**given, tasks=3)


def test_numeric_labels_are_in_numeric_order_and_a_rare_class_needs_no_test_sample(tmp_path):
    table = pd.DataFrame({"x": range(22), "label": ["10", "9.0", "9", "-1"] * 5 + ["11", "12"]})
    path = save(tmp_path / "table.csv", table.to_csv())
    assert custom(path).facts.class_names == ("-1", "9", "10", "11", "12")
    row = earl_ray.run(dataset="custom", data=path, tasks=4, epochs=2, store=tmp_path / "store")
    last = earl_ray.load(tmp_path / "store").accuracy.query("after_task == 3").accuracy
    assert last.isna().tolist() == [False, False, True, True] and row.faa == last.mean()


def test_a_table_of_images_by_path_or_by_bytes(tmp_path):
    pictures, labels = [picture(number % 2, seed=number) for number in range(10)], [0, 1] * 5
    for number, image in enumerate(pictures):
        save(tmp_path / "photos" / f"{number}.png", image)
    paths = pd.DataFrame({"Image": [f"photos\\{number}.png" for number in range(10)], "label": labels, "age": 3})
    cells = pd.DataFrame({"image": map(as_bytes, pictures), "label": labels})
    first, second = (
        custom(save(tmp_path / "a.csv", paths.to_csv())),
        custom(save(tmp_path / "b.parquet", cells.to_parquet())),
    )
    assert first.fingerprint == second.fingerprint and "not used: age" in first.description
    assert np.array_equal(second.test.inputs.take(np.arange(2)), [pictures[row] for row in second.test.rows])


def test_the_hubs_layout_is_read_with_its_class_names(real_data):
    dataset = load_dataset("custom", str(real_data("eurosat")))
    assert (dataset.facts.class_names[9], len(dataset.test.labels), dataset.noisy_test_labels) == (
        "SeaLake",
        1000,
        False,
    )


def test_the_shipped_example_learns():
    assert earl_ray.run(data=ROOT / "searches/own_data/machines.csv").faa > 80
    row = earl_ray.run(data=ROOT / "searches/own_data/machines.csv", method="earl_plus")
    assert row.faa > 80 and row.purity > 1 - row.realised_noise_rate + 0.1
