"""Writes api.md from the signatures and docstrings of the public functions. Run it with `make schemas`."""

import inspect
from annotationlib import Format
from pathlib import Path

import railsky

API_PAGE = Path(__file__).with_name("api.md")
_HEADER = """# Python API

Generated from the docstrings by `make schemas`. [Commands](commands.md#command-line-and-python) has an example. Invalid
input raises `railsky.InputError`, whose attributes are `source`, `cause` and `fix`.
"""


def format_function(name: str) -> str:
    """Return the Markdown section of the public function `name`."""
    function = getattr(railsky, name)
    signature = inspect.signature(function, annotation_format=Format.STRING)
    declaration = name + signature.format(max_width=100, quote_annotation_strings=False)
    summary, _, details = inspect.getdoc(function).partition("\n\n")
    return f"## {name}\n\n{summary}\n\n```text\n{f'{declaration}\n\n{details}'.rstrip()}\n```\n"


def build_api_page() -> str:
    """Return the content of api.md."""
    return "\n".join([_HEADER, *(format_function(name) for name in railsky.__all__ if name.islower())])


if __name__ == "__main__":
    API_PAGE.write_text(build_api_page(), encoding="utf-8")
