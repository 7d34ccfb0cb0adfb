"""Every way of running says which of the given settings have no effect."""

import pytest

import earl_ray
from tests.support.tables import customers

TABLE = customers()
ADVICE = " The default method here is earl_plus. To use {}, name a method such as earl."


@pytest.mark.parametrize(
    ("given", "name", "has_advice"),
    [
        ({"amnesia": False, "epochs": 1}, "amnesia", True),
        ({"patch_filters": 10, "random_features": 8}, "patch_filters", False),
        ({"eviction": "reservoir", "method": "ridge", "random_features": 8}, "eviction", False),
        ({"epochs": 3, "method": "ridge", "random_features": 8}, "epochs", False),
        ({"amnesia": False, "method": "earl", "epochs": 1}, None, False),
    ],
)
def test_runs_sweeps_and_the_classifier_agree(cli, tmp_path, caplog, recwarn, given, name, has_advice):
    def remarks(lines):
        return [line for line in lines if "no effect" in line]

    def expected(where):
        return [f"{name} has no effect on {where}." + ADVICE.format(name) * has_advice] if name else []

    TABLE.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "search.yaml").write_text("settings: {data: table.csv}")
    options = [f"--set={setting}={value}" for setting, value in given.items()]

    earl_ray.run(data=str(tmp_path / "table.csv"), store=tmp_path / "store", **given)
    assert remarks(caplog.messages) == expected("this trial")
    status, output = cli("run", "--set=data=table.csv", "--store=store", *options)
    assert status == 0 and remarks(output.splitlines()) == expected("this trial")
    status, output = cli("sweep", "search.yaml", "--dry-run", *options)
    assert status == 0 and remarks(output.splitlines()) == expected("any trial that it is given for")
    earl_ray.ContinualClassifier(**given).fit(TABLE.drop(columns="label"), TABLE.label)
    assert remarks(str(each.message) for each in recwarn if each.filename == __file__) == expected("this model")


def test_a_model_is_not_saved_without_a_store(caplog):
    earl_ray.run(save_model=True, epochs=1, train_per_class=5)
    assert "save_model has no effect without a store" in caplog.text
