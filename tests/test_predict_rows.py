import pandas as pd
import pyarrow as pa
import pytest

from earl_ray.cli import main
from earl_ray.datasets.own.describing import remarks_on_empty_cells
from earl_ray.tables.schema import NO_COLUMNS
from tests.support.files import measurements, save

TABLE = measurements(("a", "b", "c", "d"), each=30)
NEW = TABLE[:4].drop(columns="label").set_axis([0, 2, 3, 5]).reindex(range(7))
EXPECTED = ["a", "", "b", "c", "", "d", ""]
CSV = NEW.to_csv(index=False)


def exported(folder, table, *settings):
    data = save(folder / "train.csv", table.to_csv())
    given = [
        word for each in ("dataset=custom", f"data={data}", "save_model=true", *settings) for word in ("--set", each)
    ]
    assert main(["run", *given, "--store", str(folder / "store")]) == 0
    assert main(["export", str(folder / "store"), "--out", str(folder / "model")]) == 0
    return folder / "model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("numbers"), TABLE, "epochs=10")


def predicted(cli, model, path):
    status, printed = cli("predict", model, path, "--out", "out.csv")
    assert status == 0, printed
    return pd.read_csv("out.csv", keep_default_na=False, dtype={"id": str})


SAVED = {
    "empty_cells.csv": CSV,
    "blank_lines.csv": "Title\n\n" + CSV.replace("\n,,,\n", "\n\n", 2) + "\n\n",
    "joined.csv": CSV.replace("\n,,,\n", "\nx0,x1,x2,x3\n", 1),
    "nulls.jsonl": NEW.to_json(orient="records", lines=True),
    "nulls.parquet": NEW.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_row_of_the_input_has_its_row(cli, tmp_path, model, name):
    result = predicted(cli, model, save(tmp_path / name, SAVED[name]))
    assert result.prediction.tolist() == EXPECTED and result.row.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert (result.confidence == "").tolist() == [not label for label in EXPECTED]


def test_empty_rows_are_not_counted_as_predictions(cli, tmp_path, model):
    assert "Wrote 4 predictions" in cli("predict", model, save(tmp_path / "new.csv", CSV), "--out", "out.csv")[1]


def test_a_row_without_inputs_keeps_its_id(cli, tmp_path, model):
    ids = ["1", "2", "3", "4", "", "6", "7"]
    result = predicted(cli, model, save(tmp_path / "new.csv", NEW.assign(id=ids).to_csv(index=False)))
    assert result.prediction.tolist() == EXPECTED and result.id.tolist() == ids


def test_columns_with_missing_values_are_named(cli, tmp_path, model):
    assert "missing" not in cli("predict", model, save(tmp_path / "new.csv", CSV), "--out", "out.csv")[1]
    path = save(tmp_path / "new.csv", NEW.assign(x1=None, x3=None).to_csv(index=False))
    status, printed = cli("predict", model, path, "--out", "out.csv")
    assert status == 0 and "Data: 4 samples; missing values: 4 in x1, 4 in x3." in printed


def test_empty_texts_are_counted_in_both_of_a_pair():
    texts = pa.table({"text": ["", "good"], "text_pair": ["", " "]})
    assert list(remarks_on_empty_cells(NO_COLUMNS, texts)) == ["empty texts: 1", "empty second texts: 2"]


def test_a_message_counts_rows_as_the_result_does(cli, tmp_path, model):
    status, printed = cli("predict", model, save(tmp_path / "new.csv", CSV + "1,2,3,x\n"), "--out", "out.csv")
    assert status == 2 and "row 8: x3 is 'x'" in printed


@pytest.mark.slow
def test_an_empty_text_keeps_its_row_and_a_blank_line_in_a_text_is_none(cli, tmp_path, tiny):
    texts = pd.DataFrame({"text": ["good", "bad", "fine", "so bad"], "label": list("abab")})
    model = exported(tmp_path, texts, f"backbone={tiny('bert')}", "epochs=2")
    for content in ('text\ngood\n\n""\n"so\n\nbad"\n', 'text,note\ngood,\n\n,late\n"so\n\nbad",\n'):
        result = predicted(cli, model, save(tmp_path / "new.csv", content))
        assert result.text.tolist() == ["good", "", "", "so\n\nbad"]
        assert (result.prediction != "").tolist() == [True, False, False, True]
