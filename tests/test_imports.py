import ast
import subprocess
import sys
from collections import Counter

import pytest

import earl_ray
from tests.support.trials import ROOT, SMALL

# A module may import only from its own layer or an earlier one.
LAYERS = [
    *("version", "errors", "locations", "randomness", "progress_bar", "importing", "plurals"),
    *("settings", "store", "results", "report"),
    *("cache", "files", "tables", "samples", "protocol", "datasets"),
    *("backbones", "learn", "parts", "methods", "architecture", "trust", "model"),
    *("serving", "estimator", "trial", "gpu_probe", "cluster", "sweeps", "testing", "console", "api", "cli"),
    *("sweep", "__main__", "__init__"),
]


def heavy_modules_after(code):
    report = "\nimport sys; print('loaded:', sorted({'matplotlib', 'ray', 'torch'} & set(sys.modules)))"
    return (
        subprocess.run([sys.executable, "-c", code + report], capture_output=True, text=True, check=True)
        .stdout.split("loaded: ")[-1]
        .strip()
    )


def test_help_dry_run_and_reading_import_neither_ray_torch_nor_matplotlib(tmp_path):
    earl_ray.run(store=tmp_path, **SMALL)
    code = f"""
import contextlib, earl_ray
from earl_ray.cli import main
with contextlib.suppress(SystemExit):
    main(["sweep", "--help"])
for search in ("buffer_sizes", "tune"):
    assert main(["sweep", f"{ROOT}/searches/{{search}}.yaml", "--dry-run", "--store", "{tmp_path}"]) == 0
assert main(["list"]) == main(["status", "{tmp_path}"]) == 0
assert len(earl_ray.load("{tmp_path}").accuracy) == 15
assert len(earl_ray.summarise(earl_ray.load("{tmp_path}"))) == 1
assert earl_ray.compare(earl_ray.load("{tmp_path}")).empty
"""
    assert heavy_modules_after(code) == "[]"


def test_a_report_imports_neither_ray_nor_torch(tmp_path):
    arguments = ["report", str(ROOT / "tests/stores/format_1"), "--out", str(tmp_path)]
    assert heavy_modules_after(f"from earl_ray.cli import main; assert main({arguments}) == 0") == "['matplotlib']"


def test_recipes_import_no_torch_and_are_the_only_way_in_for_a_method():
    assert heavy_modules_after("import earl_ray.settings.registry") == "[]"
    naming = [path for path in ROOT.glob("earl_ray/**/*.py") if "earl_ray.methods." in path.read_text()]
    assert [path.name for path in naming if "methods" not in path.parent.parts[len(ROOT.parts) :]] == ["registry.py"]


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in ROOT.glob("earl_ray/**/*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.slow
def test_a_single_run_does_not_import_ray():
    assert heavy_modules_after("import earl_ray; earl_ray.run(epochs=1)") == "['torch']"


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way_and_only_the_cluster_package_imports_ray(layer):
    source = ROOT / "earl_ray"
    assert {path.stem for path in [*source.glob("*.py"), *(path.parent for path in source.glob("*/*.py"))]} == set(
        LAYERS
    )
    for path in [*source.glob(f"{layer}.py"), *source.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            for name in names:
                package, _, rest = name.partition(".")
                assert package != "ray" or layer == "cluster", path
                assert package != "earl_ray" or LAYERS.index(rest.split(".")[0]) <= LAYERS.index(layer), (path, name)
