"""The tables of a rating recipe. Their default values are in recipes/default.toml and nowhere else."""

from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from railsky.config.settings import RECIPE_DIRECTORY, Settings, read_toml, validate_settings
from railsky.core.errors import InputError

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Probability = Annotated[float, Field(gt=0, lt=1)]
System = Literal["GPS", "Galileo", "GLONASS", "BeiDou"]

SYSTEM_LETTERS: dict[System, str] = {"GPS": "G", "Galileo": "E", "GLONASS": "R", "BeiDou": "C"}


class SegmentationSettings(Settings):
    """How frames become masks. Changing any of these needs the video again."""

    model: str
    """ "default", the path of a trained model, or "" for a recipe that needs --model."""
    engine: Literal["auto", "torch"]
    """ "auto" is torch on a GPU and ONNX Runtime on a CPU."""
    refinement: Literal["model", "crf"]
    """ "model" is whatever edge refinement the model was trained with; "crf" adds the dense CRF."""
    sky_from: Probability
    doubtful_from: Probability

    @model_validator(mode="after")
    def _check_threshold_order(self) -> Self:
        if self.doubtful_from > self.sky_from:
            raise ValueError(f"doubtful_from = {self.doubtful_from} must not exceed sky_from = {self.sky_from}")
        return self


class SatelliteSettings(Settings):
    """Which satellites count."""

    constellations: Annotated[tuple[System, ...], Field(min_length=1)]
    source: Literal["nominal", "real"]
    """The satellites of the replay: the nominal slots, or those of the run's orbit files."""
    elevation_mask_deg: Annotated[float, Field(ge=0, lt=90)]
    los_above: Probability
    """At survey time a satellite is LOS above this sky probability."""
    sbas_longitudes_deg: Annotated[tuple[Annotated[float, Field(ge=-180, le=180)], ...], Field(max_length=32)]
    """The geostationary satellites whose visibility is reported, in degrees east. They change no rating."""

    @property
    def letters(self) -> str:
        """The RINEX letters of `constellations`."""
        return "".join(letter for system, letter in SYSTEM_LETTERS.items() if system in self.constellations)

    @model_validator(mode="after")
    def _check_nominal_slots(self) -> Self:
        if self.source == "nominal" and set(self.letters) - set("GE"):
            raise ValueError('only GPS and Galileo have nominal slots; GLONASS and BeiDou need source = "real"')
        return self


class MaskSettings(Settings):
    """Clean-up and margins, applied to the stored masks."""

    wire_width_deg: Annotated[float, Field(ge=0, le=6)]
    """Isolated structures up to this width are removed."""
    edge_margin_deg: Annotated[float, Field(ge=0, le=30)]
    unknown_cant_deg: Annotated[float, Field(ge=0, le=30)]
    """Added to the margin when the pose log has no roll and pitch."""
    nearest_obstacle_m: Positive
    """Turns the offset between camera and antenna into degrees of extra margin."""
    passing_train: Literal["none", "left", "right", "both"] = "none"
    """The side, looking along the run, on which a train always stands on the adjacent track."""
    passing_train_rise_m: Annotated[float, Field(ge=0, le=5)] = 0.7
    """How far that train's roof is above the antenna."""
    passing_train_distance_m: Annotated[float, Field(ge=1, le=20)] = 2.5
    """From the antenna to that train's side."""


class ConstellationFaults(Settings):
    """The prior probability that a whole constellation is faulty."""

    GPS: Annotated[float, Field(ge=0, lt=1)] = 0
    Galileo: Annotated[float, Field(ge=0, lt=1)] = 0
    GLONASS: Annotated[float, Field(ge=0, lt=1)] = 0
    BeiDou: Annotated[float, Field(ge=0, lt=1)] = 0


class SolutionSettings(Settings):
    """When an epoch of the replay passes."""

    constrained_to_track: bool
    """Solve for the distance along the track and the clocks only."""
    min_redundancy: Annotated[int, Field(ge=1)]
    max_pdop: Positive
    alert_limit_m: Positive
    max_satellites: Annotated[int, Field(ge=5, le=64)]
    sigma_ura_m: Positive
    multipath_factor: NonNegative
    integrity_risk: Probability
    satellite_fault: Probability
    constellation_fault: ConstellationFaults
    """Such as { Galileo = 2e-4 }. The other constellations must then bound the position by themselves."""
    false_alarm: Probability

    @property
    def monitored_constellation_faults(self) -> dict[str, float]:
        """The priors that get a fault hypothesis, by RINEX letter: those above a tenth of `integrity_risk`."""
        return {SYSTEM_LETTERS[name]: prior for name, prior in self._list_priors() if prior > self.integrity_risk / 10}

    def compute_unmonitored_risk(self, satellite_count: Any) -> Any:
        """Return the probability of the faults that have no hypothesis: two at once, and rare constellation faults."""
        satellite_risk, priors = satellite_count * self.satellite_fault, self.monitored_constellation_faults.values()
        pairs = satellite_risk**2 / 2 + satellite_risk * sum(priors) + sum(a * b for a, b in combinations(priors, 2))
        return pairs + (sum(prior for _, prior in self._list_priors()) - sum(priors))

    def _list_priors(self) -> list[tuple[System, float]]:
        return [(name, getattr(self.constellation_fault, name)) for name in SYSTEM_LETTERS]

    @model_validator(mode="after")
    def _check_risk_budget(self) -> Self:
        if self.integrity_risk <= self.compute_unmonitored_risk(self.max_satellites):
            raise ValueError(
                "two simultaneous faults use up the whole integrity_risk; raise it, "
                "or lower satellite_fault, constellation_fault or max_satellites"
            )
        return self


class SegmentSettings(Settings):
    """From positions to rated track."""

    length_m: Annotated[float, Field(ge=1)]
    suitable_from: Fraction
    marginal_from: Fraction
    max_gap_m: Positive
    """A longer interval without a valid position is unknown."""

    @model_validator(mode="after")
    def _check_threshold_order(self) -> Self:
        if self.marginal_from > self.suitable_from:
            raise ValueError(
                f"marginal_from = {self.marginal_from} must not exceed suitable_from = {self.suitable_from}"
            )
        return self


class BaliseSettings(Settings):
    """Where virtual balises may go."""

    line_speed_kmh: Positive
    """Used where the centreline states none."""
    max_spacing_m: Positive
    blockage_below: Fraction
    """Track with a lower availability is a blockage, after which the receiver must recover."""
    recovery_min_s: NonNegative
    recovery_max_s: NonNegative
    recovery_per_blocked_m: NonNegative
    installation_tolerance_m: NonNegative
    """Placed balises keep this far from zone edges, and this far below max_spacing_m."""
    switch_length_m: NonNegative
    """No balise lies this far along either leg from the toe of a switch."""
    track_confirmation_m: Positive
    """After facing points, each leg's first balise is physical and at most this far from the toe."""


class Recipe(Settings):
    """Every limit that a rating depends on."""

    name: str
    description: str
    segmentation: SegmentationSettings
    satellites: SatelliteSettings
    mask: MaskSettings
    solution: SolutionSettings
    segments: SegmentSettings
    balises: BaliseSettings

    @model_validator(mode="before")
    @classmethod
    def _add_missing_keys(cls, tables: Any) -> Any:
        """Give the keys that a recipe omits their default values. A stored recipe lacks those added since."""
        if not isinstance(tables, dict):
            return tables
        defaults = read_toml(RECIPE_DIRECTORY / "default.toml")
        return tables | {
            name: table | overrides
            for name, table in defaults.items()
            if isinstance(table, dict) and isinstance(overrides := tables.get(name, {}), dict)
        }


def list_shipped_recipes() -> dict[str, Path]:
    """Return the paths of the shipped rating recipes by name."""
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml")) if "description" in read_toml(path)}


def load_recipe(name_or_file: str | Path = "default") -> Recipe:
    """Read a shipped recipe by name, or a TOML file. Omitted keys take the default recipe's values."""
    shipped = list_shipped_recipes()
    path = shipped.get(name_or_file, Path(name_or_file)) if isinstance(name_or_file, str) else name_or_file
    if not path.is_file():
        raise InputError(
            path,
            "is neither a file nor the name of a shipped recipe.",
            f"Give a TOML file, or one of: {', '.join(shipped)}.",
        )
    if not (overrides := read_toml(path)):
        raise InputError(path, "has no keys.", "Write in it the limits that differ from the default recipe's.")
    recipe = validate_settings(Recipe, {"name": path.stem, "description": ""} | overrides, path)
    if recipe.segmentation.model in ("", "default"):
        return recipe
    return replace_model(recipe, path.parent / recipe.segmentation.model)


def replace_model(recipe: Recipe, model: str | Path) -> Recipe:
    """Return a copy of `recipe` that uses `model`: "default" or the path of a model file."""
    model_name = model if model == "default" else str(Path(model).absolute())
    segmentation = recipe.segmentation.model_copy(update={"model": model_name})
    return recipe.model_copy(update={"segmentation": segmentation})


def replace_multipath_factor(recipe: Recipe, factor: float) -> Recipe:
    """Return a copy of `recipe` with another `multipath_factor`."""
    return recipe.model_copy(update={"solution": recipe.solution.model_copy(update={"multipath_factor": factor})})
