import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package_and_the_recipes(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    shipped = {entry.filename: entry.file_size for entry in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).infolist()}
    sources = [path for path in (ROOT / "pipeline").rglob("*.*") if "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT / "pipeline").as_posix() for path in sources} <= set(shipped)
    assert {f"railsky/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("recipes/**/*.toml")} <= set(shipped)
    assert 0 < shipped["railsky/segmentation/default.safetensors"] < 10e6


def test_lower_bounds_are_the_pinned_releases():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(re.fullmatch(r"([\w-]+)==([\w.]+)( ; [^:/]*)?", line).group(1, 2) for line in lines)  # so no URLs
    for requirement in get_requirements():
        assert str(requirement.specifier) == f">={pins[requirement.name]}", requirement


def test_every_imported_library_is_declared():
    modules = set()
    for path in (ROOT / "pipeline").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    declared = {requirement.name for requirement in get_requirements(excluded_extra="test")}
    providers = packages_distributions()
    libraries = modules - sys.stdlib_module_names - {"railsky"}
    assert {name for name in libraries if declared.isdisjoint(map(canonicalize_name, providers[name]))} == set()


def get_requirements(excluded_extra=None):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [
        line for name, lines in project["optional-dependencies"].items() if name != excluded_extra for line in lines
    ]
    return [Requirement(line) for line in project["dependencies"] + extras if not line.startswith("railsky[")]
