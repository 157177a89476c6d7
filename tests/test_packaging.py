"""The layers import in one direction, and the wheel works on its own."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fol

ROOT = Path(__file__).parent.parent
PACKAGES = ["fol", "grammar", "compiler", "runtime", "examples"]


# For each folder its parts in order. A part may import those before it, and none in its own group.
LAYERS = {
    "": "errors grammar, files, syntax, highlight rule_files, runtime, nn, compiler, cli testing training, "
    "examples __main__",
    "syntax": "names limits core, tree report, knowledge, parsing checking, printing, reading adapting",
    "runtime": "thresholds, limits, tensors, networks truth, data, joins, kernels loops, circuits execute",
    "compiler": "setting options circuits, ir rewrite, lower passes, backend, pipeline, driver, api",
    "testing": "reference, strategies, agreement equivalence laws",
    "examples.vrd": "data, logic drawing, models generated, results, cli, __main__",
}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["fol", *parts[parts[0] == "fol" :]])


def imports_of(path):
    """All of them, those for type checkers and inside functions too."""
    package = module_name(path).rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


FILES = {module_name(path): path for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
IMPORTS = {name: set(imports_of(path)) for name, path in FILES.items()}


def imports_in(package):
    return {name for module, names in IMPORTS.items() if module.startswith(f"{package}.") for name in names}


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_point_one_way(folder):
    prefix = f"fol.{folder}.".replace("..", ".")
    level = {part: at for at, group in enumerate(LAYERS[folder].split(",")) for part in group.split()}

    def part_of(name):
        return name.removeprefix(prefix).split(".")[0] if name.startswith(prefix) else None

    links = {(part_of(module), part_of(name)) for module, names in IMPORTS.items() for name in names}
    links = {(user, used) for user, used in links if user not in (None, "__init__", used) and used in level}
    assert links and [(user, used) for user, used in links if level[used] >= level[user]] == []


def test_no_module_is_in_a_cycle():
    def module_of(name):
        return next((found for found in (name, name.rpartition(".")[0]) if found in FILES), None)

    graph = {module: set(filter(None, map(module_of, names))) for module, names in IMPORTS.items()}
    assert any(graph.values())
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("fol.runtime", ["runtime", "errors"]),
        ("fol.training", ["training", "errors", "files", "syntax", *fol.__all__]),
        ("fol.testing", ["testing", "errors", "syntax", *fol.__all__]),
        ("fol.examples", ["examples", "nn", "files", *fol.__all__]),
    ],
)
def test_what_a_folder_may_not_see(package, allowed):
    used = {name.split(".")[1] for name in imports_in(package) if name.startswith("fol.")}
    assert used and used <= set(allowed)


def test_syntax_needs_no_torch():
    assert not [name for name in imports_in("fol.syntax") if name.startswith("torch")]


def test_the_compiler_and_the_runtime_reach_each_other_by_relative_imports():
    """An editor cannot follow `fol.compiler` in a checkout, where that folder lies beside `fol`."""
    texts = [
        path.read_text(encoding="utf-8")
        for name in ("compiler", "runtime")
        for path in (ROOT / name).rglob("*.py")
    ]
    assert not [text for text in texts if "from fol.compiler" in text or "from fol.runtime" in text]


@pytest.mark.slow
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
