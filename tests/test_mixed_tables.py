import hashlib
import io
import json
import logging

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

import earl_ray
from earl_ray.architecture.integer_codes import with_integer_codes
from earl_ray.datasets.sources import load_dataset
from earl_ray.model.model import Model
from earl_ray.settings.data_options import DataOptions
from earl_ray.testing.trials import finish
from tests.support.files import class_folders, custom, picture, save
from tests.support.tables import customers
from tests.support.trials import begin, bit_equal, state_of

TABLE = customers()
METHODS = {"ridge": {"random_features": 64}, "er": {"epochs": 20, "lr": 0.2}}


def workbook(sheets, **options):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, **options)
    return content.getvalue()


def read(tmp_path, table, **options):
    return load_dataset("custom", str(save(tmp_path / "t.csv", table.to_csv(index=False))), DataOptions(**options))


def kinds(dataset):
    return {column.name: column.kind for column in dataset.schema}


SAVED = {
    "german.csv": lambda: TABLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.csv": lambda: TABLE.to_csv(index=False, date_format="%m/%d/%Y", na_rep="?"),
    "british.csv": lambda: TABLE.to_csv(index=False, date_format="%d/%m/%y", na_rep="NA"),
    "month_names.csv": lambda: TABLE.to_csv(index=False, date_format="%d %b %Y"),
    "zoned.csv": lambda: TABLE.to_csv(index=False, date_format="%Y-%m-%dT00:00:00+02:00"),
    "shouted.csv": lambda: TABLE.assign(plan=TABLE.plan.str.upper().str.replace(" ", "  ")).to_csv(index=False),
    "typed.parquet": lambda: TABLE.astype({"town": "category"}).to_parquet(),
    "lines.jsonl": lambda: TABLE.to_json(orient="records", lines=True, date_format="iso"),
    "book.xlsx": lambda: workbook({"Data": TABLE}),
    "notes_first.XLSX": lambda: workbook({"Notes": pd.DataFrame({"a": ["x"]}), "Data": TABLE}, startrow=3, startcol=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mixed_table_reads_the_same_however_it_was_saved(tmp_path, name):
    dataset = custom(save(tmp_path / name, SAVED[name]()))
    assert kinds(dataset) == {
        "amount": "number",
        "joined": "date",
        "plan": "category",
        "town": "category",
        "vip": "number",
    }
    assert dataset.fingerprint == read(tmp_path, TABLE).fingerprint
    assert "missing values: 1 in amount, 1 in joined, 1 in town" in dataset.description


def test_dates_and_categories_are_stored_as_the_docs_say(tmp_path):
    table = pd.DataFrame({"at": ["2026-03-01 18:00", ""], "code": ["Red ", "7.0"], "label": ["a", "b"]})
    stored = read(tmp_path, table, test_share=0, categorical="code").train.inputs
    red = 2**48 + int.from_bytes(hashlib.blake2b(b"red", digest_size=6).digest())
    np.testing.assert_array_equal(stored, [[20513.75, 3, 6, 18, red], [np.nan] * 4 + [7]])


def test_each_column_is_an_input_or_is_named(tmp_path, caplog):
    rows = np.arange(len(TABLE))
    table = TABLE.assign(
        shop_id=rows % 3,
        order_id=rows * 7,
        ticket=[f"T{row}x{row}" for row in rows],
        doors=np.array(["2", "4", "more"])[rows % 3],
        blank=None,
        outcome=TABLE.label,
        date=[f"{row} Bélú 2018" for row in rows],
        photo=[f"{row}.png" for row in rows],
    )
    dataset = read(tmp_path, table)
    assert kinds(dataset)["doors"] == kinds(dataset)["shop_id"] == "category"
    assert dataset.left_out.keys() == {"order_id", "ticket", "blank", "outcome", "date", "photo"}
    with caplog.at_level(logging.WARNING, "earl_ray"):
        assert earl_ray.run(data=tmp_path / "t.csv", method="ridge", random_features=16).dataset == "custom"
    assert all(name in caplog.text and name in dataset.description for name in dataset.left_out)

    told = custom(tmp_path / "t.csv", categorical="Shop ID+amount", ignore="town+joined")
    assert kinds(told) == dict.fromkeys(["amount", "doors", "plan", "shop_id"], "category") | {"vip": "number"}


def test_a_column_of_sentences_is_found_and_a_phrase_is_a_category(tmp_path):
    titles = [f"the news of day {row}" for row in range(len(TABLE))]
    alone = read(tmp_path, TABLE[["label"]].assign(title=["", *titles[1:]]))
    assert kinds(alone) == {"title": "text"} and "empty texts: 1" in alone.description
    mixed = read(tmp_path, TABLE[["label"]].assign(title=titles, degree="some years of college"))
    assert kinds(mixed) == {"degree": "category", "title": "text"}
    assert kinds(read(tmp_path, TABLE[["label", "plan"]], text_column="plan")) == {"plan": "text"}


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"ignore": "twon"}, "no column twon. Did you mean town"),
        (TABLE, {"categorical": "label"}, "holds labels"),
        (TABLE, {"categorical": "town", "ignore": "town"}, "another setting names"),
        (TABLE.assign(split=["train", "test"] * 60), {"test_share": 0}, "a split of its own"),
        (TABLE.assign(joined="01/02/2026"), {}, "row 1: joined is 01/02/2026, and no row .* tells"),
        (TABLE.assign(joined=["2026-01-31"] * 119 + ["soon"]), {}, "row 120: joined is 'soon', not a date"),
        (TABLE.assign(amount=[*range(100), *["lost"] * 20]), {}, "row 101: amount is 'lost', not a number"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, table, options, message):
    with pytest.raises(earl_ray.InputError, match=message):
        read(tmp_path, table, **options)


@pytest.mark.parametrize("given", [{"ignore": "a"}, {"test_share": 0.5}, {"corrections": "checked.csv"}])
def test_a_public_dataset_refuses_the_settings_of_own_data(given):
    with pytest.raises(earl_ray.InputError, match="is for your own data"):
        earl_ray.run(dataset="digits", **given)


def test_an_unclear_or_broken_workbook_is_refused(tmp_path):
    with pytest.raises(earl_ray.InputError, match="both its sheets May and June"):
        custom(save(tmp_path / "two.xlsx", workbook({"May": TABLE[:5], "June": TABLE[:5]})))
    with pytest.raises(earl_ray.InputError, match="not a whole Excel workbook"):
        custom(save(tmp_path / "cut.xlsx", workbook({"May": TABLE[:5]})[:900]))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "label"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(earl_ray.InputError, match="reaches to XFD1048576"):
        custom(tmp_path / "far.xlsx")


def test_a_folder_with_a_list_of_its_images_is_read_by_the_images(tmp_path):
    for row in range(10):
        save(tmp_path / "train" / f"{row}.png", picture(row % 2, seed=row))
        save(tmp_path / "test" / f"{row}.png", picture(row % 2, seed=10 + row))
    listing = pd.DataFrame({"file_name": [f"{row}.png" for row in range(10)], "label": [0, 1] * 5, "width": 16})
    save(tmp_path / "train/metadata.csv", listing.to_csv(index=False))
    for place in (tmp_path, tmp_path / "train", tmp_path / "train/metadata.csv"):
        dataset = load_dataset("custom", str(place))
        assert kinds(dataset) == {"file_name": "image"} and dataset.left_out == {"width": "beside images"}
    assert "has no labels: test/" in load_dataset("custom", str(tmp_path)).description


def test_the_names_of_the_two_tables_may_end_in_their_roles(tmp_path):
    for name, rows in {"Sales-train.csv": TABLE[:100], "Sales-test.csv": TABLE[100:], "old-test.csv": TABLE}.items():
        save(tmp_path / name, rows.to_csv(index=False))
    said = custom(tmp_path).description
    assert said.startswith("100 training and 20 test samples") and "files not used: old-test.csv" in said


def test_an_unlabelled_test_set_is_passed_over(tmp_path):
    class_folders(tmp_path / "images/train", ["a", "b"])
    save(tmp_path / "images/test/0.png", picture(0))
    save(tmp_path / "tables/train.csv", TABLE.to_csv(index=False))
    save(tmp_path / "tables/test.csv", TABLE.drop(columns="label").to_csv(index=False))
    for folder in ("images", "tables"):
        dataset = load_dataset("custom", str(tmp_path / folder))
        assert dataset.noisy_test_labels and "passed over, because it has no labels: test" in dataset.description


def test_test_share_zero_trains_on_every_row_and_the_audit_covers_them_all(cli, tmp_path):
    save(tmp_path / "t.csv", TABLE.to_csv(index=False))
    for share, trained in ((0, 120), (0.5, 60)):
        settings = ["data=t.csv", f"test_share={share}", "method=ridge", "random_features=16", "save_model=true"]
        status, said = cli("run", *(f"--set={each}" for each in settings), "--store", f"s{share}")
        results = earl_ray.load(tmp_path / f"s{share}")
        assert status == 0 and abs(results.tasks.samples.sum() - trained) <= 1, said
        assert results.trials.faa.isna().all() == (share == 0)
        assert cli("audit", f"s{share}", "--out", f"a{share}.csv")[0] == 0
        assert sorted(pd.read_csv(f"a{share}.csv").sample_id) == list(range(120))


@pytest.mark.parametrize("method", METHODS)
def test_neither_later_tasks_nor_test_rows_shape_the_first_task(tmp_path, method):
    table = TABLE.assign(task=[0] * 60 + [1] * 60, split=["train", "train", "test"] * 40)
    is_first = (table.task == 0) & (table.split == "train")
    other = table.assign(
        amount=table.amount.where(is_first, table.amount * 1e6),
        town=table.town.where(is_first, [f"new {row}" for row in range(120)]),
        vip=table.vip.astype(float).where(is_first),
    )
    states = []
    for number, each in enumerate((table, other)):
        path = save(tmp_path / f"{number}.csv", each.to_csv(index=False))
        training = begin(data=str(path), method=method, **METHODS[method])
        next(share for share in training.epochs() if share >= 0.5)
        learnt = training.trainer.learner.predictor.state_dict() | training.trainer.architecture.preprocess.state_dict()
        states.append({name: tensor.nan_to_num() for name, tensor in learnt.items()})
    assert bit_equal(*states)


@pytest.mark.parametrize("method", METHODS)
def test_a_later_task_brings_new_categories_and_a_column_that_was_constant(tmp_path, method):
    labels = np.tile(np.arange(6), 40)
    table = pd.DataFrame(
        {
            "kind": np.array(["u", "v", "w", "x", "y", "y"])[labels],
            "size": np.where(labels == 5, 60_000, np.where(labels == 4, 30_000, 0)),
            "noise": np.random.default_rng(0).normal(size=len(labels)),
            "label": labels,
        }
    )
    given = {"data": str(save(tmp_path / "t.csv", table.to_csv())), "method": method, **METHODS[method]}
    whole = begin(**given)
    assert finish(whole).row["faa"] > 90
    interrupted, resumed = begin(**given), begin(**given)
    next(share for share in interrupted.epochs() if share >= 0.5)
    resumed.resume(interrupted.checkpoint())
    finish(resumed)
    assert bit_equal(state_of(whole), state_of(resumed))


def test_whole_numbers_are_categories_only_where_their_order_means_nothing(tmp_path):
    random = np.random.default_rng(0)
    region, age, unrelated = random.integers(40, size=(3, 3000))
    chance = 0.5 * (random.permutation(40) % 2)[region] + 0.5 * np.abs(age - 20) / 20
    labels = (random.random(3000) < chance).astype(int)
    table = pd.DataFrame({"age": age, "region": region, "unrelated": unrelated, "label": labels})
    path = str(save(tmp_path / "t.csv", table.to_csv()))
    plain = begin(data=path, method="earl", find_categories=False).trainer.architecture.sample_format
    assert plain.categorical == [] and with_integer_codes(plain, table.to_numpy(float), labels).categorical == [1]
    found = begin(data=path, method="earl").trainer.architecture.sample_format
    # An export still takes the numbers as they are in the table.
    assert (found.columns, found.categorical) == (["age", "region", "unrelated"], [1])


@pytest.mark.slow
@pytest.mark.parametrize(("method", "has_text"), [("ridge", True), ("er", False)])
def test_a_mixed_model_is_exported_predicts_and_is_updated(cli, tmp_path, tiny, method, has_text):
    def with_text(table):
        return table.assign(text="same words") if has_text else table

    save(tmp_path / "t.csv", with_text(TABLE).to_csv(index=False, date_format="%d/%m/%Y"))
    backbone = {"backbone": tiny("bert")} if has_text else {}
    row = earl_ray.run(data="t.csv", store="s", save_model=True, method=method, **backbone, **METHODS[method])
    assert row.faa > 85 and cli("export", "s", "--out", "first")[0] == 0

    later = with_text(customers(seed=1)).assign(remark=["new", "old"] * 60)
    later.loc[later.plan == "pro", ["plan", "label"]] = ["gold", "upgrade"]
    save(tmp_path / "later.csv", later.to_csv(index=False))
    status, said = cli("update", "first", "later.csv", "--out", "second")
    assert status == 0 and ("from now on: remark" if method == "ridge" else "not used: remark") in said

    # Only the training data tells that these dates start with the day.
    asked = with_text(TABLE[:3]).assign(plan=["gold", "basic", "unheard of"], joined="01/02/2026", vip=None)
    save(tmp_path / "asked.csv", asked.drop(columns="label").to_csv(index=False))
    assert cli("predict", "second", "asked.csv", "--out", "p.csv")[0] == 0
    predicted = pd.read_csv("p.csv")
    assert predicted.prediction[:2].tolist() == ["upgrade", "stay"] and predicted.confidence.notna().all()

    with Model.opened(tmp_path / "second") as model:
        samples = custom(tmp_path / "later.csv", ignore="remark", **backbone).train.inputs
        stored = model.architecture.stored_inputs(samples).fetch(np.arange(5))
        logits = torch.export.load("second/model.pt2").module()(stored)
        np.testing.assert_allclose(logits.softmax(1), model.probabilities(samples)[:5], atol=0.02)
    assert "basic" not in json.dumps(json.loads((tmp_path / "second/model.json").read_text())["preprocessing"])


def test_an_encoder_that_learns_refuses_other_columns(tmp_path, tiny):
    with pytest.raises(earl_ray.InputError, match="reads text alone"):
        custom(
            save(tmp_path / "t.csv", TABLE.assign(text="a").to_csv()), method="er", backbone=tiny("bert"), freeze=False
        )


@pytest.mark.parametrize("key", ["sample_id", "id"])
def test_corrections_replace_labels_and_leave_the_split_alone(tmp_path, key):
    table = TABLE.assign(id=[f"r{row}" for row in range(120)], true_label=TABLE.label)
    table.loc[0, "label"] = "stya"
    table.loc[1:40, "label"] = "leave"
    verified = pd.DataFrame({"sample_id": range(120), "id": table.id, "verified_label": TABLE.label})
    verified.loc[100:, "verified_label"] = None
    path = save(tmp_path / "checked.csv", verified[[key, "verified_label"]][::-1].to_csv(index=False))
    before, after = read(tmp_path, table), read(tmp_path, table, corrections=str(path))
    assert before.facts.class_names == ("leave", "stay", "stya") and after.facts.class_names == ("leave", "stay")
    assert np.array_equal(before.test.rows, after.test.rows) and before.fingerprint != after.fingerprint
    names = np.array(after.facts.class_names)
    assert names[after.train.labels].tolist() == TABLE.label[after.train.rows].tolist()
    assert names[after.held_out_labels].tolist() == TABLE.label[after.test.rows].tolist()
    assert np.array_equal(after.truth, after.train.labels)
    assert f"100 labels verified, of which {(table.label != TABLE.label).sum()} changed" in after.description


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sample_id,verified_label\n120,stay", "no sample has sample_id '120'"),
        ("sample_id,label,verified_label\n0,x,y", "Have the data's rows moved"),
    ],
)
def test_corrections_of_other_data_are_refused(tmp_path, content, message):
    with pytest.raises(earl_ray.InputError, match=f"corrections: cannot read .*{message}"):
        read(tmp_path, TABLE, corrections=str(save(tmp_path / "checked.csv", content)))
