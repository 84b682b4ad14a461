"""CityJSON city models, read as the rings of their surfaces."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from railsky.core.arrays import FloatArray


def is_cityjson(path: Path) -> bool:
    """Return whether `path` is a CityJSON file rather than GeoJSON or another vector format."""
    return path.name.lower().endswith((".json", ".json.gz", ".cityjson")) and b'"CityObjects"' in _read_bytes(path)


def read_cityjson_header(path: Path) -> tuple[str | None, tuple[float, float, float, float]]:
    """Return the CRS, if the file states one, and the horizontal bounds."""
    model = json.loads(_read_bytes(path))
    vertices = _get_vertices(model)
    (west, south, _), (east, north, _) = vertices.min(axis=0).tolist(), vertices.max(axis=0).tolist()
    crs = model.get("metadata", {}).get("referenceSystem")
    return crs and crs.replace("https://", "http://"), (west, south, east, north)


def read_cityjson_surfaces(path: Path) -> Iterator[list[FloatArray]]:
    """Yield each surface of each object as its rings, shape (vertex, 3), in the file's CRS."""
    model = json.loads(_read_bytes(path))
    vertices = _get_vertices(model)
    for city_object in model["CityObjects"].values():
        for geometry in city_object.get("geometry", ()):
            points = vertices
            if geometry["type"] == "GeometryInstance":
                templates, matrix = model["geometry-templates"], np.reshape(geometry["transformationMatrix"], (4, 4))
                points = np.array(templates["vertices-templates"]) @ matrix[:3, :3].T + matrix[:3, 3]
                points += vertices[geometry["boundaries"][0]]
                geometry = templates["templates"][geometry["template"]]
            if geometry["type"] not in ("MultiPoint", "MultiLineString"):
                for surface in _flatten_surfaces(geometry["boundaries"]):
                    yield [points[ring] for ring in surface]


def _read_bytes(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()


def _get_vertices(model: dict[str, Any]) -> FloatArray:
    transform = model.get("transform", {"scale": 1, "translate": 0})
    return np.array(model["vertices"], float) * transform["scale"] + transform["translate"]


def _flatten_surfaces(boundaries: list[Any]) -> Iterator[list[list[int]]]:
    for member in filter(None, boundaries):
        if isinstance(member[0][0], int):
            yield member
        else:
            yield from _flatten_surfaces(member)
