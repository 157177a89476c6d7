"""The layers import in one direction, and the wheel works on its own."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fol

ROOT = Path(__file__).parent.parent
PACKAGES = ["fol", "grammar", "compiler", "runtime", "examples"]


def imports_in(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("fol/syntax", ["syntax", "grammar", "errors"]),
        ("runtime", ["runtime", "errors"]),
        ("compiler", ["compiler", "runtime", "syntax", "errors", "files"]),
        ("examples", ["examples", "nn", "files", *fol.__all__]),
    ],
)
def test_import_directions(folder, allowed):
    used = {name.split(".")[1] for name in imports_in(folder) if name.startswith("fol.")}
    assert used and used <= set(allowed)


def test_syntax_needs_no_torch_and_the_reference_no_kernel():
    assert not [name for name in imports_in("fol/syntax") if name.startswith("torch")]
    assert not [
        name for name in imports_in("fol/testing") if name.startswith(("fol.runtime", "fol.compiler"))
    ]


def test_the_wheel_has_one_top_level_name_and_runs_the_example_elsewhere(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    files = {
        path.relative_to(source).as_posix().removeprefix("fol/")
        for path in source.rglob("*")
        if path.is_file()
    }
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"],
        cwd=source,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == {
            f"fol/{name}" for name in files
        }
        wheel.extractall(installed)
    (tmp_path / "runtime.py").write_text("raise SystemExit('a file of the user was imported')")
    run = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": str(installed)},
        "check": True,
        "capture_output": True,
        "text": True,
    }
    assert (
        str(installed)
        in subprocess.run(
            [sys.executable, "-c", "import fol.compiler; print(fol.compiler.__file__)"], **run
        ).stdout
    )
    command = ["-m", "fol.examples.vrd", "train", "--model", "ltn", "--steps", "3", "--out", "out"]
    assert "generated" in subprocess.run([sys.executable, *command], **run).stdout.lower()
    assert (tmp_path / "out" / "metrics.json").exists()
