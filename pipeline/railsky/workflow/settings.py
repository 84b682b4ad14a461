"""The recipe of a command that continues a stored survey."""

from railsky.config.recipe import Recipe, load_recipe
from railsky.core.errors import InputError
from railsky.outputs.geopackage.io import GEOPACKAGE, read_survey
from railsky.review.entries import Review
from railsky.segmentation.segmenter import read_model_card
from railsky.store.records import read_span_utc
from railsky.store.root import Store, SurveyManifest
from railsky.store.run import StoredRun


def read_current_recipe(store: Store, manifest: SurveyManifest) -> Recipe:
    """Return the recipe of the current outputs. In an older store only the GeoPackage records it."""
    if manifest.rated_recipe:
        return manifest.rated_recipe
    if not (store.directory / GEOPACKAGE).exists():
        return manifest.recipe
    try:
        recipe = read_survey(store.directory).recipe
    except InputError as error:
        raise InputError(error.source, error.cause, "Its recipe is therefore unknown: give --recipe.") from error
    return recipe.model_copy(update={"segmentation": manifest.recipe.segmentation})


def apply_stored_segmentation(recipe: Recipe, store: Store, manifest: SurveyManifest) -> Recipe:
    """Return `recipe` with the stored [segmentation]. Reject a value that is neither the default nor the stored one."""
    default, stored = load_recipe().segmentation.model_dump(), manifest.recipe.segmentation.model_dump()
    changed = [key for key, value in recipe.segmentation if value not in (default[key], stored[key])]
    if "model" in changed:
        fingerprints = {run.attrs["model"].get("fingerprint") for run in store.open_runs(manifest.runs).values()}
        if not recipe.segmentation.model or {read_model_card(recipe.segmentation.model).fingerprint} == fingerprints - {
            None
        }:
            changed.remove("model")
    if changed:
        raise InputError(
            f"the recipe “{recipe.name}”",
            f"would change the segmentation ({', '.join(changed)}) of the masks stored in {store.path}.",
            "That needs the video: run `railsky survey` with this recipe on all the runs.",
        )
    return recipe.model_copy(update={"segmentation": manifest.recipe.segmentation})


def resolve_review(new: Review | None, manifest: SurveyManifest | None, runs: dict[str, StoredRun]) -> Review | None:
    """Return the `new` review, or else the stored one; None if it is empty. An author can have seen only `runs`."""
    stored = Review.from_json(manifest.review) if manifest and manifest.review else None
    if new is None:
        return stored
    start_dates = {run.path.name: read_span_utc(run)[0].partition("T")[0] for run in runs.values()}
    return new.record_seen_runs(start_dates, stored) if new.entries else None
