"""A stored trial is reused by its id, so a method's numbers may change only together with its revision."""

import pytest

from earl_ray.settings.resolve import resolve
from earl_ray.settings.trial import BUILT_IN_SETTINGS
from tests.golden.trials import CASES, COMMON, measure, name_of, read_pinned, save_tiny_vit, within_tolerance


@pytest.fixture(scope="module")
def tiny_vit(tmp_path_factory):
    return save_tiny_vit(tmp_path_factory.mktemp("golden") / "vit")


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_numbers_and_ids_are_the_pinned_ones(case, tiny_vit):
    advice = "If the change is meant, raise the method's revision and run python -m tests.golden."
    assert measure(case, tiny_vit) == within_tolerance(read_pinned()[name_of(case)]), advice


@pytest.mark.parametrize("setting", ["method", "admission", "eviction", "consolidation"])
def test_every_method_and_part_is_pinned(setting):
    used = {getattr(resolve({**COMMON, **case}), setting) for case in CASES}
    assert set(BUILT_IN_SETTINGS[setting].choices) <= used
