"""The schema and loader of training recipes."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from railsky.config.settings import RECIPE_DIRECTORY, Settings, read_toml, validate_settings
from railsky.core.errors import InputError

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Split = Literal["all", "train", "validation", "test", "train-locations", "test-locations"]
Network = Literal["disc-net", "erfnet", "deeplab-mobilenetv2", "deeplab-resnet50", "deeplab-resnet101"]
Augmentation = Literal[
    "flip", "translation", "scale-crop", "aspect", "rotation", "fisheye", "turn",
    "brightness", "contrast", "saturation", "jitter", "salt-pepper",
]  # fmt: skip

_SIDE_MULTIPLES_PX = {"disc-net": 64, "erfnet": 8}


class DatasetSpec(Settings):
    """A labelled data set, or a part of one."""

    folder: str
    """Holds images/ and masks/, or is ADE20K or SkyFinder as distributed."""
    names: tuple[str, str] | None = None
    """An inclusive, alphabetical range of image names."""
    split: Split = "all"
    """ADE20K's own, SkyFinder's by camera; otherwise "validation" is the last sixth by name and "train" the rest.

    "test-locations" is one location in five and "train-locations" the rest. A location is a name up to its first "_".
    """


class TrainingDatasetSpec(DatasetSpec):
    kind: Literal["fisheye", "street", "open-sky"] = "fisheye"
    """Upward fisheye images, perspective photographs, or skies to composite behind obstacles."""
    share: Positive = 1
    """Sampling weight, relative to the other data sets."""
    labels: Literal["masks", "teacher"] = "masks"
    """With "teacher", the recipe's teacher labels every pixel that masks/ does not."""
    coarse: bool = False
    """The masks are rough polygons: the loss ignores their edges, and sky that the network rejects."""


class Rendered(Settings):
    """Ray-traced railway and city scenes, textured with the photographs of the data sets."""

    count: Count
    share: Positive


class Region(Settings):
    image: str
    label: Literal["obstacle", "sky", "ignore"]
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as fractions of the image size."""


class Corrections(Settings):
    """Overrides of the teacher's labels, by image name, for equidistant images that the lens circle fills."""

    indoors: tuple[str, ...] = ()
    """No pixel is sky. Windows and glass roofs are obstacles."""
    roofed: tuple[str, ...] = ()
    """No pixel above 30 degrees of elevation is sky."""
    excluded: tuple[str, ...] = ()
    """Not trained on."""
    regions: tuple[Region, ...] = ()


class Teacher(Settings):
    """A large network that is trained first, to label the data sets with `labels = "teacher"`."""

    backbone: str
    """A DINOv2 model of timm. It stays frozen."""
    size_px: Annotated[int, Field(ge=56, multiple_of=56)]
    batch: Annotated[int, Field(ge=2)]
    steps: Count
    """Per round."""
    rounds: Count
    """Each round after the first also trains on the labels of the previous one."""
    rendered: Rendered
    corrections: Corrections = Corrections()


class Fitting(Settings):
    optimiser: Literal["muon", "adamw", "adam", "amsgrad"]
    learning_rate: Positive
    weight_decay: NotNegative
    schedule: Literal["cosine", "halve-every-5-epochs", "exponential"]
    batch: Annotated[int, Field(ge=2)]
    epochs: Count
    epoch_pictures: Count | None = None
    """By default, as many as there are training images."""
    showings: Annotated[int, Field(ge=1, le=8)] = 1
    """Uses of each batch, rotated and mirrored. Composing a batch costs more than a training step."""
    patience_epochs: Count | None = None
    """Early stopping: epochs without a better validation score. The best weights are kept."""
    obstacle_weight: Positive = 1
    """Loss weight of an obstacle pixel, relative to a sky pixel."""
    stress_details: bool = False
    """Upweight masts, lamps under a roof, and misclassified pixels far from any edge."""
    teacher_weight: NotNegative = 0
    """The weight of matching the encoder's features to those of a frozen DINOv2."""


class Calibration(Settings):
    temperature: Positive | Literal["fit"] = 1.0
    """Divides the logits; "fit" takes the one that suits the validation images."""
    logit_offset: float = 0
    """Added to the logits after the temperature. Below 0, there is less false sky."""


class TrainingRecipe(Settings):
    """Everything that `railsky train` needs. A file with `extends = NAME_OR_FILE` states only what differs."""

    network: Network
    view: Literal["disc", "frame"]
    """The network's input: the bounding square of the lens circle, or the whole frame."""
    size_px: tuple[Annotated[int, Field(ge=32)], Annotated[int, Field(ge=32)]]
    start_from: str = "imagenet"
    """ "imagenet" (ERFNet has no such weights), "nothing", "default", or a model file to fine-tune."""
    terms: str
    """The terms of use of the weights, which follow from those of the images. Every survey states them."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: Annotated[tuple[TrainingDatasetSpec, ...], Field(min_length=1)]
    validation: Annotated[tuple[DatasetSpec, ...], Field(min_length=1)]
    """The first of these decides early stopping and the temperature."""
    compose: bool = False
    """Compose each image from layers of obstacles, a sky and camera effects."""
    rendered: Rendered | None = None
    teacher: Teacher | None = None
    augmentations: tuple[Augmentation, ...] = ()
    augmentation_strength: Annotated[float, Field(gt=0, le=1)] = 1
    """1 is as published; Romera et al. weaken each when they combine them."""
    fitting: Fitting
    calibration: Calibration = Calibration()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        multiple_px = _SIDE_MULTIPLES_PX.get(self.network, 16)
        if any(side_px % multiple_px for side_px in self.size_px):
            raise ValueError(f"size_px must be multiples of {multiple_px} for {self.network}")
        if self.view == "disc" and self.size_px[0] != self.size_px[1]:
            raise ValueError('size_px must be a square for view = "disc"')
        if self.fitting.teacher_weight and self.network != "disc-net":
            raise ValueError("only disc-net can have a teacher_weight")
        if self.fitting.showings > 1 and self.view != "disc":
            raise ValueError('showings turn the images, so they need view = "disc"')
        if any(spec.labels == "teacher" for spec in self.data) and not (self.teacher and self.compose):
            raise ValueError('labels = "teacher" needs a [teacher] table and compose = true')
        if self.rendered and not self.compose:
            raise ValueError("rendered needs compose = true")
        if self.compose and all(images.kind == "open-sky" for images in self.data):
            raise ValueError("data needs images of obstacles, not only open sky")
        return self


def list_shipped_recipes() -> dict[str, Path]:
    """Return the recipe files in the package, by name."""
    return {path.stem: path for path in sorted((RECIPE_DIRECTORY / "train").glob("*.toml"))}


def load_training_recipe(name_or_file: str | Path, data: Path | None = None) -> tuple[str, TrainingRecipe, Path]:
    """Return the recipe's name, its settings, and the directory of its data sets.

    That is `data` if given, else the recipe's directory, or for shipped recipes that of the public data.
    """
    path = _resolve_recipe_path(name_or_file, Path())
    table, data_path = _read_merged_table(path, ())
    if data is None:
        shipped = data_path in list_shipped_recipes().values()
        data = Path(os.environ.get("RAILSKY_SHARED", "../shared"), "data", "sky") if shipped else data_path.parent
    return path.stem, validate_settings(TrainingRecipe, table, path), data


def _resolve_recipe_path(name_or_file: str | Path, directory: Path) -> Path:
    shipped = list_shipped_recipes()
    path = shipped.get(str(name_or_file), directory / name_or_file)
    if not path.is_file():
        raise InputError(path, "is not a training recipe.", f"Give a TOML file, or one of: {', '.join(shipped)}.")
    return path


def _read_merged_table(path: Path, extended_by: tuple[Path, ...]) -> tuple[dict[str, Any], Path]:
    """Return the recipe's table merged over those that it extends, and the file that defines `data`."""
    if path.resolve() in extended_by:
        raise InputError(path, "extends itself.", "Remove `extends` from one of the recipes.")
    own = read_toml(path)
    if own.get("start_from", "default") not in ("imagenet", "nothing", "default"):
        own["start_from"] = str(path.parent / str(own["start_from"]))
    if "extends" not in own:
        return own, path
    table, data_path = _read_merged_table(
        _resolve_recipe_path(str(own.pop("extends")), path.parent), (*extended_by, path.resolve())
    )
    for key, value in own.items():
        both_tables = isinstance(value, dict) and isinstance(table.get(key), dict)
        table[key] = table[key] | value if both_tables else value
    return table, path if "data" in own else data_path
