"""The root group of sky.zarr: format version, survey manifest and centrelines.

docs/store.md describes the layout. Nothing here deletes a run.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from filelock import FileLock, Timeout

from railsky.config.recipe import Recipe
from railsky.core.errors import InputError
from railsky.core.hashing import compute_fingerprint
from railsky.store.run import StoredRun
from railsky.store.schema import FORMAT_VERSION, RUN_PREFIX
from railsky.store.zarr_files import (
    CHECKSUM_KEY,
    DamagedStoreError,
    add_checksum,
    has_valid_checksum,
    open_in_memory,
    read_array_files,
    read_attributes,
    translate_read_errors,
    write_attributes,
)
from railsky.track.network import Network

STORE = "sky.zarr"


@dataclass(frozen=True)
class SurveyManifest:
    """The runs, recipe and centreline of the last completed `railsky survey`."""

    runs: dict[str, str]  # group by run name, in the order given
    recipe: Recipe
    centreline: str | None  # group name
    rated_recipe: Recipe | None = None  # of the current outputs; None if the store predates this record
    review: dict[str, Any] | None = None  # as `Review.to_json` returns it


class Store:
    """The sky.zarr in the output directory `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.path = self.directory / STORE

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Take the output directory's exclusive write lock, and create the store if it does not exist."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.directory / ".railsky.lock")
            lock.acquire(blocking=False)
        except Timeout as error:
            cause = "is being written by another railsky command."
            raise InputError(self.directory, cause, "Wait until it ends, or choose another directory.") from error
        except OSError as error:
            cause = f"cannot be written ({error.strerror})."
            raise InputError(self.directory, cause, "Choose another directory.") from error
        try:
            try:
                self._read_root_attributes()
            except DamagedStoreError:  # or new; commands that need its contents have rejected it by now
                write_attributes(self.path, {"format_version": FORMAT_VERSION})
            yield
        finally:
            lock.release()

    def read_manifest(self) -> SurveyManifest | None:
        """Return the verified manifest, or None if no survey has completed."""
        if not self.path.exists() or (survey := self._read_root_attributes().get("survey")) is None:
            return None
        with translate_read_errors(self.path):
            if CHECKSUM_KEY in survey and not has_valid_checksum(survey, "survey"):
                raise DamagedStoreError(self.path, "is damaged: its list of runs and its recipe fail their checksum.")
            rated_recipe = Recipe.model_validate(survey["rated_recipe"]) if survey.get("rated_recipe") else None
            recipe = Recipe.model_validate(survey["recipe"])
            return SurveyManifest(
                dict(survey["runs"]), recipe, survey["centreline"], rated_recipe, survey.get("review")
            )

    def require_supported_version(self) -> None:
        """Reject a store of another format version. A missing or damaged one passes: a survey rewrites it."""
        with suppress(DamagedStoreError):
            self._read_root_attributes()

    def require_manifest(self) -> SurveyManifest:
        """Return the manifest. Raise `InputError` if no survey has completed."""
        if manifest := self.read_manifest():
            return manifest
        fix = "Give the --out directory of `railsky survey`. If that was interrupted, run it again: it will resume."
        raise InputError(self.directory, f"holds no finished survey in {STORE}.", fix)

    def write_manifest(self, manifest: SurveyManifest) -> None:
        """Replace the manifest atomically."""
        survey: dict[str, Any] = {
            "runs": list(manifest.runs.items()),
            "recipe": manifest.recipe.model_dump(mode="json"),
            "centreline": manifest.centreline,
            "rated_recipe": manifest.rated_recipe and manifest.rated_recipe.model_dump(mode="json"),
        }
        if manifest.review:
            survey["review"] = manifest.review
        write_attributes(self.path, self._read_root_attributes() | {"survey": add_checksum(survey, "survey")})

    def list_run_groups(self) -> list[Path]:
        """Return the paths of all stored runs, including those that are not in the manifest."""
        return sorted(self.path.glob(f"{RUN_PREFIX}*"))

    def open_runs(self, groups: dict[str, str]) -> dict[str, StoredRun]:
        """Return the stored runs by name, given their group names as in `SurveyManifest.runs`."""
        return {name: StoredRun(self.path / group) for name, group in groups.items()}

    def copy_runs(self, source: Store, groups: Iterable[str]) -> None:
        """Copy the run `groups` from the store `source`."""
        for group in groups:
            shutil.copytree(source.path / group, self.path / group, dirs_exist_ok=True)

    def read_network(self, manifest: SurveyManifest) -> Network | None:
        """Return the centreline that `manifest` names, or None if it names none."""
        return Network.from_bytes(self.read_centreline(manifest.centreline)) if manifest.centreline else None

    def add_centreline(self, content: bytes) -> str:
        """Store `content`, unless an intact copy exists, and return the name of its group."""
        name = _get_centreline_name(content)
        try:
            self.read_centreline(name)
        except DamagedStoreError:
            shutil.rmtree(self.path / name, ignore_errors=True)
            group = zarr.create_group(self.path / name, zarr_format=3)
            group.create_array("content", data=np.frombuffer(content, np.uint8), dimension_names=["byte"])
        return name

    def read_centreline(self, name: str) -> bytes:
        """Return the content of the group `name`, verified against the hash in that name."""
        with suppress(DamagedStoreError), translate_read_errors(self.path / name):
            content = np.asarray(open_in_memory(read_array_files(self.path / name / "content"))[0][:]).tobytes()
            if _get_centreline_name(content) == name:
                return content
        cause = "is missing or damaged: its content does not match the hash in its name."
        fix = "Run `railsky survey` again with --track, or restore a backup."
        raise DamagedStoreError(self.path / name, cause, fix)

    def _read_root_attributes(self) -> dict[str, Any]:
        attrs = read_attributes(self.path)
        if attrs.get("format_version") != FORMAT_VERSION:
            cause = f"has format version {attrs.get('format_version')}; this railsky reads {FORMAT_VERSION}."
            raise InputError(self.path, cause, "Upgrade railsky, or choose another directory.")
        return attrs


def _get_centreline_name(content: bytes) -> str:
    return f"centreline-{compute_fingerprint(content)}"
