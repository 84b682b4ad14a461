"""Optional dependencies: whether an extra is installed, and the command that adds it to this installation."""

import json
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from railsky.core.errors import InputError
from railsky.core.files import PACKAGE_DIRECTORY
from railsky.core.shell import format_command

type Extra = Literal["cluster", "gpu", "train"]

_TORCH_MODULES = ("torch", "torchvision", "timm", "segmentation_models_pytorch")
_MODULES_BY_EXTRA = {
    "cluster": ("dask_jobqueue",),
    "gpu": _TORCH_MODULES,
    "train": (*_TORCH_MODULES, "onnx", "onnxscript"),
}


def find_missing_modules(extra: Extra) -> list[str]:
    """Return the modules of `extra` that are not installed, without importing any."""
    return [module for module in _MODULES_BY_EXTRA[extra] if find_spec(module) is None]


def require_extra(extra: Extra, feature: str) -> None:
    """Raise an InputError that names `feature` and gives the install command, unless `extra` is installed."""
    if missing := find_missing_modules(extra):
        cause = f"needs the extra '{extra}', which is not installed (missing: {', '.join(missing)})."
        raise InputError(feature, cause, f"Install it with:\n  {format_install_command(extra)}")


def format_install_command(extra: Extra) -> str:
    """Return the shell command that installs `extra` into this interpreter, from the source of this installation."""
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return format_command([*installer, *_get_install_arguments(extra)])


def _get_install_arguments(extra: Extra) -> list[str]:
    """railsky is not on PyPI, so its bare name could resolve to an unrelated package."""
    checkout = PACKAGE_DIRECTORY.parents[1]
    if PACKAGE_DIRECTORY.parent.name == "pipeline" and (checkout / "pyproject.toml").is_file():
        return ["--constraint", str(checkout / "constraints.txt"), "--editable", f"{checkout}[{extra}]"]
    distribution = next(iter(distributions(name="railsky")))
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")  # PEP 610
    url = origin.get("url")
    if vcs := origin.get("vcs_info"):
        return [f"railsky[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    if url and (not url.startswith("file:") or Path.from_uri(url).exists()):
        return [f"railsky[{extra}] @ {url}"]
    # The source was not recorded or has been deleted: install the extra's requirements directly.
    requirements = (line.partition(";") for line in distribution.requires or ())
    return [requirement for requirement, _, marker in requirements if marker.strip() == f"extra == '{extra}'"]
