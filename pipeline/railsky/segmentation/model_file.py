"""The model file: one safetensors file that holds a card, the torch weights and their ONNX export.

Nothing in it is pickled. Users keep these files for years, so a change of layout raises `FORMAT_VERSION`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from railsky.core.errors import InputError
from railsky.core.files import write_atomically
from railsky.core.hashing import compute_file_fingerprint

FORMAT_VERSION = 1
DEFAULT_MODEL = Path(__file__).with_name("default.safetensors")
TRAIN_ONE = 'Give "default" or a .safetensors file written by `railsky train`.'

_CARD, _GRAPH = "railsky", "onnx"

ViewKind = Literal["disc", "frame"]


@dataclass(frozen=True)
class ModelCard:
    path: Path
    name: str
    fingerprint: str
    terms: str
    network: str
    view: ViewKind  # the bounding square of the lens circle, or the whole frame
    size_px: tuple[int, int]  # input width and height
    recipe: dict[str, Any]  # how it was trained


def read_model_card(model: str | Path = "default") -> ModelCard:
    """Read the metadata of `model`, which is "default" or a file, without loading its weights."""
    path = DEFAULT_MODEL if str(model) == "default" else Path(model)
    with _open_model_file(path) as file:
        card = json.loads((file.metadata() or {})[_CARD])
        if card["format_version"] > FORMAT_VERSION:
            raise InputError(path, "was written by a newer railsky.", "Upgrade railsky to use it.")
        fingerprint = compute_file_fingerprint(path)
        recipe = card["recipe"]
        width_px, height_px = recipe["size_px"]
        network, view = recipe["network"], recipe["view"]
        return ModelCard(path, card["name"], fingerprint, card["terms"], network, view, (width_px, height_px), recipe)


def read_graph(card: ModelCard) -> bytes:
    """Return the ONNX model, from `rgb` uint8 (1, h, w, 3) to `sky_probability` float32 (1, h, w)."""
    with _open_model_file(card.path) as file:
        return file.get_tensor(_GRAPH).tobytes()


def read_weights(card: ModelCard) -> dict[str, NDArray[Any]]:
    """Return the torch state dictionary as NumPy arrays."""
    with _open_model_file(card.path) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names if name != _GRAPH}


def write_model(
    path: Path, name: str, terms: str, recipe: dict[str, Any], weights: dict[str, NDArray[Any]], graph: bytes
) -> None:
    """Write a model file atomically. `recipe` has at least `network`, `view` and `size_px`."""
    card = {"format_version": FORMAT_VERSION, "name": name, "terms": terms, "recipe": recipe}
    with write_atomically(path) as scratch:
        scratch.write_bytes(save(weights | {_GRAPH: np.frombuffer(graph, np.uint8)}, {_CARD: json.dumps(card)}))


@contextmanager
def _open_model_file(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(path, "is not a file.", TRAIN_ONE)
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(path, f"is not a valid railsky model ({error}).", TRAIN_ONE) from error
