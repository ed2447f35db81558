"""What a user installs: the wheel, its types and its public names."""

import ast
import operator
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import metricsunits as mu

ROOT = Path(__file__).resolve().parent.parent


def test_the_wheel_holds_every_file_of_the_package_and_runs(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "metricsunits", source / "metricsunits", ignore=shutil.ignore_patterns("__pycache__")
    )
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files
        wheel.extractall(tmp_path / "installed")
    assert "metricsunits/py.typed" in files
    shown = subprocess.check_output(
        [sys.executable, "-m", "metricsunits", "--version"], cwd=tmp_path / "installed"
    )
    assert shown.decode() == f"metricsunits {mu.__version__}\n"


def test_every_public_name_resolves_and_is_known_to_type_checkers():
    tree = ast.parse((ROOT / "metricsunits" / "__init__.pyi").read_text())
    typed = {
        alias.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert {name for name in typed if name and not name.startswith("_")} == set(mu.__all__)
    assert all(getattr(mu, name).__doc__ for name in mu.__all__)


@pytest.mark.parametrize("name", ["summary", "whole_arrays", "diagnose", "system", "pipeline", "plot.arrays"])
def test_a_path_in_place_of_results_is_a_usage_error(name):
    with pytest.raises(mu.UsageError, match=r"metricsunits\.load"):
        operator.attrgetter(name)(mu)("runs/a")


def test_only_the_graph_touches_a_units_node():
    outside = [path for path in (ROOT / "metricsunits").rglob("*.py") if path.parent.name != "graph"]
    assert len(outside) > 100
    assert [path.name for path in outside if re.search(r"\._node\b", path.read_text())] == []
