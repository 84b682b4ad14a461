"""Jinja template rendering. User text enters only as values, which are escaped and never evaluated."""

import math
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from railsky import __version__
from railsky.outputs import palette
from railsky.outputs.statements import format_percent
from railsky.outputs.summary import format_km


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("railsky.outputs"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"km": format_km, "percent": format_percent, "metric": format_metric}
    environment.globals |= {"read_asset": _read_asset, "palette": palette, "version": __version__}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def render_template(template_name: str, **values: Any) -> str:
    """Render a file of the templates directory with `values`."""
    return _get_environment().get_template(template_name).render(values)


def render_xml(template_name: str, **values: Any) -> Iterator[str]:
    """Render a template in chunks, replacing the control characters that XML 1.0 forbids with spaces."""
    stream = _get_environment().get_template(template_name).stream(values)
    stream.enable_buffering(10_000)
    return (re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", chunk) for chunk in stream)


def format_metric(value: float, decimals: int = 1) -> str:
    """Format `value`, with NaN as "not known" and infinity as "no solution"."""
    if math.isnan(value):
        return "not known"
    return "no solution" if math.isinf(value) else f"{value:.{decimals}f}"


def _read_asset(name: str) -> Markup:
    """Return a packaged script or style sheet for inlining without escaping."""
    return Markup((files("railsky.outputs") / "templates" / name).read_text(encoding="utf-8"))
