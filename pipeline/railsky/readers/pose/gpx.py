"""GPX 1.0 and 1.1 tracks. Each child element or extension of a track point is treated as a column."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd

from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.core.files import read_blocks
from railsky.readers.pose.columns import select_columns
from railsky.readers.pose.tabular import parse_pose_rows
from railsky.readers.pose.unread_columns import find_unresolved_columns
from railsky.readers.tables.layout import TableLayout
from railsky.readers.tables.rows import attach_layout
from railsky.trajectory.pose_log import PoseLog

GPX_LIMIT_MB = 200


def is_gpx(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, has a <gpx> root element."""
    return bool(re.match(rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*<(?:\w+:)?gpx\b", head))


def read_gpx(config: PoseConfig) -> PoseLog:
    """Read the track points of all tracks and segments in `config.file`."""
    points, skipped_count = _parse_track_points(config)
    rows = pd.DataFrame(points, pd.RangeIndex(1, len(points) + 1, name="track point"), dtype="str").fillna("")
    if "time" not in rows:
        raise InputError(config.file, "has no <trkpt> with a <time>.", "Export the recorded track, not a route.")
    layout = TableLayout.from_names(config.file, list(rows.columns))
    # Apps write the course over ground into extensions called heading or azimuth.
    if config.columns.heading is None:
        config = config.model_copy(update={"columns": config.columns.model_copy(update={"heading": False})})
    columns = select_columns(layout, config, is_projected=False)
    unresolved = find_unresolved_columns(layout, columns, config)
    log = parse_pose_rows(attach_layout(rows, layout, []), columns, config, unresolved=unresolved)
    if skipped_count:
        note = f"{config.file.name}: dropped {skipped_count:,} waypoints and route points, which are not on a track."
        return replace(log, notes=(*log.notes, note))
    return log


def _parse_track_points(config: PoseConfig) -> tuple[list[dict[str, str]], int]:
    """Return the attributes and leaf elements of each <trkpt>, and the number of <wpt> and <rtept> elements."""
    parser: ElementTree.XMLPullParser[ElementTree.Element] = ElementTree.XMLPullParser()
    points, skipped_count = [], 0
    try:
        for block in read_blocks(config.file, GPX_LIMIT_MB, 1 << 20):
            parser.feed(block)
            for event in parser.read_events():
                element = event[-1]
                assert isinstance(element, ElementTree.Element)
                skipped_count += _get_local_name(element) in ("wpt", "rtept")
                if _get_local_name(element) == "trkpt":
                    leaves = {_get_local_name(leaf): (leaf.text or "").strip() for leaf in element.iterfind(".//*")}
                    coordinates = {key: element.get(key, "").strip() for key in ("lat", "lon")}
                    points.append({name: text for name, text in leaves.items() if text} | coordinates)
                    element.clear()
        parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(config.file, f"is not well-formed GPX ({error}).", "Export or copy it again.") from error
    return points, skipped_count


def _get_local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
