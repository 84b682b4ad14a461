"""Tell a railway where GNSS is good enough for a virtual balise."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from railsky.core.errors import InputError

if TYPE_CHECKING:
    from railsky.api.checking import check, init
    from railsky.api.planning import balises, compare, export, inspect, open_sky, open_survey
    from railsky.api.surveying import clearance, rate, survey
    from railsky.api.validating import validate
    from railsky.segmentation.image_files import segment
    from railsky.simulation.demo_run import demo
    from railsky.training.evaluation import evaluate
    from railsky.training.fitting import train

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "balises",
    "check",
    "clearance",
    "compare",
    "demo",
    "evaluate",
    "export",
    "init",
    "inspect",
    "open_sky",
    "open_survey",
    "rate",
    "segment",
    "survey",
    "train",
    "validate",
]

# Imported lazily: together these modules take seconds to load, and workers need none of them.
_MODULES = {
    **dict.fromkeys(("check", "init"), "api.checking"),
    **dict.fromkeys(("balises", "compare", "export", "inspect", "open_sky", "open_survey"), "api.planning"),
    **dict.fromkeys(("clearance", "rate", "survey"), "api.surveying"),
    "validate": "api.validating",
    "segment": "segmentation.image_files",
    "demo": "simulation.demo_run",
    "evaluate": "training.evaluation",
    "train": "training.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'railsky' has no attribute {name!r}")
    if name == "train":
        from railsky.core.extras import find_missing_modules, require_extra

        if find_missing_modules("train"):  # fail on the call, so that `from railsky import *` and help() work
            return lambda *_, **__: require_extra("train", "railsky train")
    return getattr(import_module(f"railsky.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
