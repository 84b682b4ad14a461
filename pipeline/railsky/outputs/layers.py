"""The layers and columns of survey.gpkg: the source of its types, aliases, descriptions and published schema."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

# Increment when an older railsky would misread the file. An added column does not require it.
FORMAT_VERSION = 1
CRS = "EPSG:4326"
GEOMETRY_COLUMN = "geom"
DOPS = {"gdop": "GDOP", "pdop": "PDOP", "hdop": "HDOP", "vdop": "VDOP", "along_dop": "along-track DOP"}

ColumnType = Literal["text", "integer", "real", "boolean", "datetime", "date"]
Presence = Literal["always", "with a centreline", "without a centreline", "with observations"]


@dataclass(frozen=True)
class Column:
    """A column of a layer. `present` is the condition under which it is written."""

    name: str
    type: ColumnType
    label: str
    description: str
    unit: str = ""
    present: Presence = "always"

    @property
    def alias(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label


@dataclass(frozen=True)
class Layer:
    """A GeoPackage table; an attribute table if `geometry` is None."""

    name: str
    geometry: Literal["Point", "LineString"] | None
    description: str
    columns: tuple[Column, ...]


def _set_presence(present: Presence, *columns: Column) -> tuple[Column, ...]:
    return tuple(replace(column, present=present) for column in columns)


_FRACTION = "0 to 1"
_NO_SOLUTION = "Infinity without a solution."
_RUN = Column("run", "text", "Run", "Name of the run's directory.")
_TRACK = Column("track_id", "text", "Track", "The track's id in the centreline file.")
_LINE = Column("line_id", "text", "Line", "The line's id in the centreline file.")
_ROUTE = (*_set_presence("without a centreline", _RUN), *_set_presence("with a centreline", _TRACK, _LINE))
_SPAN = (
    Column("from_m", "real", "From", "Start, in true metres along the track, or along the run without one.", "m"),
    Column("to_m", "real", "To", "End, in the same metres.", "m"),
    *_set_presence(
        "with a centreline",
        Column("km_from", "real", "From kilometre", "Kilometre label of the start, if the track has labels.", "km"),
        Column("km_to", "real", "To kilometre", "Kilometre label of the end.", "km"),
    ),
)
_REPLAY = (
    Column("availability", "real", "Availability", "Fraction of the ten days' epochs that pass.", _FRACTION),
    Column("worst_day_availability", "real", "Worst day's availability", "The same on the worst day.", _FRACTION),
    Column("los_min", "integer", "Fewest usable satellites", "Usable satellites at the worst epoch."),
    Column("los_median", "real", "Median usable satellites", "Usable satellites, median over the ten days."),
    Column("pdop_p95", "real", "PDOP, 95th percentile", "Infinity if over 5 % of epochs have no solution."),
    Column(
        "protection_level_p95_m",
        "real",
        "Protection level, 95th percentile",
        "Along the track. Infinity if over 5 % of epochs have none.",
        "m",
    ),
    Column("sky_fraction", "real", "Open sky", "Fraction of the sky that is open.", _FRACTION),
    Column("n_sbas", "integer", "SBAS satellites", "Geostationary ones in usable sky; NULL outside their regions."),
)

POSITIONS = Layer(
    "positions",
    "Point",
    "One point per video frame used: the satellites at survey time, and availability over ten days.",
    (
        _RUN,
        Column("time_utc", "datetime", "Time", "The frame's time, to the millisecond.", "UTC"),
        Column("evidence", "text", "Evidence", "The source of the mask: camera or geodata."),
        Column("date", "date", "Date", "When the frame or the geodata was captured.", "UTC"),
        Column("distance_m", "real", "Run distance", "Travelled since the run's first frame.", "m"),
        *_set_presence(
            "with a centreline",
            _TRACK,
            Column("track_m", "real", "Along the track", "True metres from the track's start.", "m"),
        ),
        Column("valid", "boolean", "Counts as evidence", "If false, the metrics are NULL and `reason` says why."),
        Column("unseen", "boolean", "Fails for unseen sky", "Fails only because of what the camera did not see."),
        Column("reason", "text", "Reason", "Why the position is not valid, or what blocks its sky."),
        *_REPLAY,
        Column("n_los", "integer", "LOS satellites", "In line of sight at survey time."),
        Column("n_nlos", "integer", "NLOS satellites", "Above the elevation mask but blocked at survey time."),
        Column("los_satellites", "text", "LOS satellite ids", "RINEX ids, separated by spaces."),
        Column("nlos_satellites", "text", "NLOS satellite ids", "RINEX ids, separated by spaces."),
        Column("gdop", "real", "GDOP", f"Geometric dilution of precision at survey time. {_NO_SOLUTION}"),
        Column("pdop", "real", "PDOP", f"Position dilution of precision at survey time. {_NO_SOLUTION}"),
        Column("hdop", "real", "HDOP", f"Horizontal dilution of precision at survey time. {_NO_SOLUTION}"),
        Column("vdop", "real", "VDOP", f"Vertical dilution of precision at survey time. {_NO_SOLUTION}"),
        Column("along_dop", "real", "Along-track DOP", f"Dilution along the track at survey time. {_NO_SOLUTION}"),
        Column("bearing_deg", "real", "Bearing", "Course, clockwise from true north.", "°"),
        Column("speed_m_s", "real", "Speed", "Of the survey train.", "m/s"),
        Column("pass_index", "integer", "Pass", "Increments at each reversal."),
        Column("reach_m", "real", "Reach", "How far from its stated location the frame may have been taken.", "m"),
        Column(
            "unverified_reach_m",
            "real",
            "Unverified reach",
            "The same under every clock offset that is not excluded; equals reach_m if the clock is verified.",
            "m",
        ),
        Column("has_picture", "boolean", "Has a photograph", "The store contains an image of this frame."),
        *_set_presence(
            "with observations",
            Column("n_tracked", "integer", "Tracked satellites", "Tracked by the receiver."),
            Column("n_reflected", "integer", "Reflected satellites", "Tracked although blocked."),
            Column("n_weak", "integer", "Weak satellites", "Weak or lost although in clear sky."),
            Column("cn0_deficit_db", "real", "C/N0 deficit", "Against the run's own open-sky curve.", "dB"),
            Column("signal_rating", "text", "Signal allows", "The best rating the signal allows; NULL if any."),
            Column("signal_reason", "text", "Signal reason", "Why the measured signal limits the rating."),
            Column("along_track_error_m", "real", "Along-track error", "Measured with the LOS satellites.", "m"),
            Column("protection_level_m", "real", "Protection level", "Of that solution. Infinity if none.", "m"),
            Column(
                "all_tracked_along_track_error_m",
                "real",
                "Along-track error, all tracked",
                "Measured with all tracked satellites and fault exclusion.",
                "m",
            ),
        ),
    ),
)

SEGMENTS = Layer(
    "segments",
    "LineString",
    "The rated track. Each segment takes the metrics of its worst position.",
    (
        Column("rating", "text", "Rating", "suitable, marginal, unsuitable or unknown."),
        Column("reason", "text", "Reason", "Why, in a planner's words."),
        Column("computed_rating", "text", "Computed rating", "The rating before a review set it or rejected frames."),
        Column("review", "text", "Review", "The review's rows that apply here, with author, date and reason."),
        Column("evidence", "text", "Evidence", "camera, geodata or both; geodata also where the video has a gap."),
        Column("run", "text", "Run", "The run that the metres follow, where no centreline does."),
        *_set_presence("with a centreline", _TRACK, _LINE),
        *_SPAN,
        *_REPLAY,
        Column("n_los_min", "integer", "Fewest LOS satellites", "At survey time."),
        Column("n_los_mean", "real", "Mean LOS satellites", "At survey time."),
        Column("n_nlos_max", "integer", "Most NLOS satellites", "At survey time."),
        Column("pdop_max", "real", "Highest PDOP", f"At survey time. {_NO_SOLUTION}"),
        Column("hdop_max", "real", "Highest HDOP", f"At survey time. {_NO_SOLUTION}"),
        Column("n_no_fix", "integer", "Positions without a fix", "At survey time."),
        Column("n_positions", "integer", "Positions", "Valid positions that the rating rests on."),
        Column("has_gap", "boolean", "Has a gap", "Overlaps an interval without evidence, whatever its rating."),
        Column("worst_position", "integer", "Worst position", "Its row in `positions`, from 0: its fid minus 1."),
        Column("n_runs", "integer", "Runs", "Runs with a valid position here."),
        Column("first_date", "date", "First surveyed", "Date of the earliest of those runs.", "UTC"),
        Column("last_date", "date", "Last surveyed", "Date of the latest.", "UTC"),
        Column("disagreement", "real", "Disagreement", "Spread of availability between the runs.", _FRACTION),
        Column("camera_rating", "text", "Rating by camera", "By the camera alone; NULL unless evidence is both."),
        Column("geodata_rating", "text", "Rating by geodata", "By geodata alone; NULL unless evidence is both."),
        Column("disagreement_cause", "text", "Cause of disagreement", "The likely cause, where those two differ."),
        Column("filming_reason", "text", "Worth filming", "Why a segment with geodata alone is worth filming."),
        Column("line_speed_kmh", "real", "Line speed", "The centreline's, or else the recipe's.", "km/h"),
        *_set_presence(
            "without a centreline", Column("pass_index", "integer", "Pass", "NULL where the train reverses.")
        ),
    ),
)

BALISE_ZONES = Layer(
    "balise_zones",
    "LineString",
    "Where a virtual balise may go, for each direction of travel.",
    (*_ROUTE, Column("direction", "text", "Direction", "forward (rising metres) or reverse."), *_SPAN),
)

BALISES = Layer(
    "balises",
    "Point",
    "The proposed balises: virtual where GNSS allows, physical elsewhere.",
    (
        Column("name", "text", "Name", "The planner's name for a fixed balise, or its kind, track and location."),
        Column("kind", "text", "Kind", "virtual or physical."),
        Column("direction", "text", "Direction", "forward (rising metres), reverse or both."),
        *_ROUTE,
        Column("at_m", "real", "At", "True metres along the track, or along the run without one.", "m"),
        *_set_presence(
            "with a centreline", Column("km", "real", "Kilometre", "Its label, if the track has labels.", "km")
        ),
        Column("fixed", "boolean", "Fixed by the planner", "Given by the planner rather than placed."),
        Column("provisional", "boolean", "Provisional", "Rests on track that only geodata covers."),
        Column("reason", "text", "Reason", "Why it is here and of this kind."),
        Column(
            "group_size",
            "integer",
            "Group size",
            "Balises in the group: 2 where it must give the direction of travel by itself, else 1.",
        ),
        Column(
            "linking_forward_m",
            "real",
            "Linking distance, forward",
            "To the next balise for forward travel; the longest if routes diverge.",
            "m",
        ),
        Column("linking_reverse_m", "real", "Linking distance, reverse", "The same for reverse travel.", "m"),
        Column(
            "approach_margin_m",
            "real",
            "Approach margin",
            "How much earlier a virtual balise could lie and stay in its zone.",
            "m",
        ),
        Column(
            "longest_outage_s",
            "real",
            "Longest outage",
            "Longest blockage with its recovery since the previous balise, at line speed.",
            "s",
        ),
        Column("location_accuracy_m", "real", "Location accuracy", "Suggested Q_LOCACC.", "m"),
    ),
)

CLEARANCE = Layer(
    "clearance",
    "LineString",
    "Track that would become suitable if obstacles beside it were cleared. Only `railsky clearance` writes it.",
    (
        Column("rank", "integer", "Rank", "From 1: the most physical balises saved, then the shortest."),
        *_ROUTE,
        *_SPAN,
        Column("length_m", "real", "Length", "Of the interval.", "m"),
        Column("side", "text", "Side", "left, right or both, for forward travel."),
        Column("elevation_deg", "real", "Clear above", "No obstacle may stand higher, seen from the antenna.", "°"),
        Column("physical_balises_saved", "integer", "Physical balises saved", "If this interval alone is cleared."),
        Column("availability", "real", "Availability", "Of the worst segment, before clearing.", _FRACTION),
        Column("reason", "text", "Reason", "Of that segment."),
    ),
)

PROVENANCE = Layer(
    "provenance",
    None,
    "How this survey was made: versions, totals, recipe, inputs, checks and what was not assessed.",
    (
        Column("section", "text", "Section", "The kind of entry, such as `recipe`, `input` or `check skipped`."),
        Column("run", "text", "Run", "The run it is about; NULL for the whole survey."),
        Column("key", "text", "Key", "What is stated."),
        Column("value", "text", "Value", "The statement."),
    ),
)

MAP_LAYERS = (POSITIONS, SEGMENTS, BALISE_ZONES, BALISES)
LAYERS = (*MAP_LAYERS, PROVENANCE)


def build_geopackage_schema() -> dict[str, Any]:
    """Return the content of schemas/geopackage.json."""
    return {
        "format_version": FORMAT_VERSION,
        "crs": CRS,
        "layers": {
            layer.name: {
                "description": layer.description,
                "geometry": layer.geometry,
                "optional": layer not in LAYERS,
                "columns": [asdict(column) for column in layer.columns],
            }
            for layer in (*LAYERS, CLEARANCE)
        },
    }
