"""Writes the JSON Schemas in this directory from the code. Run it with `make schemas`."""

import json
from pathlib import Path

from railsky.config.cluster import ClusterFile
from railsky.config.geodata import GeodataRunFile
from railsky.config.recipe import Recipe
from railsky.config.run_file import RunFile
from railsky.outputs.layers import build_geopackage_schema
from railsky.readers.track.track_file import TrackFile
from railsky.training.recipe import TrainingRecipe


def build_recipe_schema():
    """Any key may be left out of a recipe, since the default recipe supplies it."""
    schema = Recipe.model_json_schema()
    for table in (schema, *schema["$defs"].values()):
        table.pop("required", None)
    return schema


def build_schema_files():
    schemas = {
        "run.schema.json": RunFile.model_json_schema(),
        "geodata-run.schema.json": GeodataRunFile.model_json_schema(),
        "recipe.schema.json": build_recipe_schema(),
        "training.schema.json": TrainingRecipe.model_json_schema(),
        "cluster.schema.json": ClusterFile.model_json_schema(),
        "track.schema.json": TrackFile.model_json_schema(),
        "geopackage.json": build_geopackage_schema(),
    }
    return {name: json.dumps(schema, indent=2, ensure_ascii=False) + "\n" for name, schema in schemas.items()}


if __name__ == "__main__":
    for name, text in build_schema_files().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
