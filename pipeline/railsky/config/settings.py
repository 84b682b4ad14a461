"""Reading of TOML settings files and their validation against pydantic models."""

import reprlib
import tomllib
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from railsky.core.errors import InputError, InputErrorGroup
from railsky.core.files import PACKAGE_DIRECTORY, read_text

RECIPE_DIRECTORY = PACKAGE_DIRECTORY / "recipes"
PLACEHOLDER = "FILL IN"  # marks the values of a drafted file that the user must supply
_MAX_ERROR_COUNT = 40
_TOML_FIX = (
    'Correct that line and save the file as UTF-8. TOML takes key = "text in straight quotes", numbers like 0.5, '
    "true or false, paths with forward slashes, and each key once."
)


class SettingError(ValueError):
    """A validation error for the validated field or, from a model validator, for `key` in that model."""

    def __init__(self, key: str | None, cause: str, fix: str) -> None:
        super().__init__(f"{key or 'it'} {cause} {fix}")
        self.key, self.cause, self.fix = key, cause, fix


class Settings(BaseModel):
    """Base class of immutable settings tables. Unknown keys and non-finite numbers are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_placeholder_and_bool(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, str) and value == PLACEHOLDER:
            raise SettingError(None, "is still to be filled in.", (field.description or "Give its value.").strip())
        if isinstance(value, bool) and field.annotation in (int, float):  # pydantic would coerce true to 1
            raise SettingError(None, f"is {str(value).lower()}, which is not a number.", "Give a number.")
        return value


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file `path`. A syntax error is raised as an InputError that quotes its line."""
    text = read_text(path, limit_mb=1).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = text.split("\n")[error.lineno - 1] if isinstance(error, tomllib.TOMLDecodeError) else ""
        raise InputError(path, f"is not valid TOML. {error}: {line.strip()[:200]}", _TOML_FIX) from None


def validate_settings[Model: Settings](model: type[Model], table: dict[str, Any], path: Path) -> Model:
    """Return `table`, read from `path`, as a `model`. Raise one InputError that lists every invalid key."""
    try:
        return model.model_validate(table, context={"directory": path.parent})
    except ValidationError as error:
        details = error.errors()[:_MAX_ERROR_COUNT]
    # pydantic also reports a list as too short when its items are invalid.
    parents = {detail["loc"][:length] for detail in details for length in range(len(detail["loc"]))}
    details = [detail for detail in details if detail["type"] != "too_short" or detail["loc"] not in parents]
    errors = [InputError(path, *_describe_error(model, detail)) for detail in details]
    raise errors[0] if len(errors) == 1 else InputErrorGroup(errors)


def _describe_error(model: type[BaseModel], detail: ErrorDetails) -> tuple[str, str]:
    """Return the cause, which is the key and pydantic's message, and the fix, which is the key's description."""
    location, error = detail["loc"], detail.get("ctx", {}).get("error")
    if isinstance(error, SettingError):
        return f"{_format_key((*location, error.key) if error.key else location)} {error.cause}".strip(), error.fix
    fields, description = model.model_fields, ""
    for key in location:
        if field := next((field for name, field in fields.items() if key == (field.alias or name)), None):
            nested = _find_model(field.annotation)
            fields, description = nested.model_fields if nested else {}, (field.description or "").strip()
    if detail["type"] == "extra_forbidden":
        keys = ", ".join(field.alias or name for name, field in fields.items())
        return f"{_format_key(location)} is not a known key.", f"Correct or remove it. The keys here are {keys}."
    if detail["type"] == "missing":
        return f"{_format_key(location)} is missing.", f"Add it. {description}".strip()
    if detail["type"] in ("tuple_type", "model_type"):
        description = f"A table is [name], a list of tables is [[name]], and a list is [a, b]. {description}"
    cause = f"{_format_key(location)} = {reprlib.repr(detail['input'])}: {detail['msg']}."
    return cause.lstrip(" ="), f"Correct it. {description}".strip()


def _find_model(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_model, get_args(annotation))), None)


def _format_key(location: tuple[str | int, ...]) -> str:
    """Return a dotted key such as "camera.mount.yaw_deg" or "video[2].start", with items counted from 1."""
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
