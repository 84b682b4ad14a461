"""Kilometre labels interpolated from trackside posts, with discontinuities."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges, find_groups, mark_changes
from railsky.gnss.systems import format_name_list
from railsky.readers.track.locations import parse_points_ecef_m
from railsky.readers.track.records import KM, LINE, TRACK, Records
from railsky.track.linear_referencing.attributes import LinearAttribute
from railsky.track.linear_referencing.projection import project_points
from railsky.track.network import Network
from railsky.track.topology.chains import join_pieces

_BEFORE, _AFTER = ("km_before", "before_km", "km_back"), ("km_after", "after_km", "km_ahead")
POST_COLUMNS = (*KM, *_BEFORE, *_AFTER)
_MAX_OFFSET_M = 30.0
_MAX_EXTRAPOLATION_M = 2000.0  # from a post that has no neighbour on that side
_SAME_POST_M = 100.0
_MAX_SERIES_GAP_M = 5000.0
# Metres past a post where the line is longer than its kilometres: "26.0+100" or "26+1100", unlike plain "26+100".
_OVERLENGTH = r"[.,]\d+\s*\+|\+\s*\d{4}"
_LABEL_MARGIN_KM = 1e-6


def label_kilometres(network: Network, posts: Records) -> Network:
    """Label the tracks that have no kilometres. Posts are interpolated along each line, across its merged pieces."""
    name = posts.find_column(*_BEFORE, *KM)
    if name is None:
        raise posts.create_missing_error('column "km"', "Give each post its km, and at a jump its km_after too.")
    before, after = posts.parse_kilometres(name), posts.parse_kilometres(posts.find_column(*_AFTER))
    before = np.where(np.isnan(before), posts.parse_kilometres(posts.find_column(*KM)), before)
    after = np.where(np.isnan(after), before, after)
    ecef_m = parse_points_ecef_m(posts)
    located = np.flatnonzero(np.isfinite(ecef_m).all(axis=1) & np.isfinite(before))
    if len(posts) and not len(located):
        fix = "Give each post its km, lat and lon."
        raise posts.create_missing_error("post with both a kilometre and coordinates", fix)

    chains = join_pieces(network.lines, pd.factorize(network.line_id)[0])
    line_id = np.empty(len(chains.lines), object)
    line_id[chains.chain] = network.line_id
    hits = project_points(chains.lines, ecef_m[located], _MAX_OFFSET_M)
    hits = hits[hits.overshoot_m <= 2]
    # A post belongs to the line that it names, or else the nearest one, and labels all tracks of that line.
    owner = posts.find_texts(*LINE)[located] if any(line_id) else np.full(len(located), "", object)
    nearest = hits.select_nearest()
    owner[nearest.point] = np.where(owner[nearest.point] == "", line_id[nearest.line], owner[nearest.point])
    keep = owner[hits.point] == line_id[hits.line]
    names = posts.find_texts(*TRACK)[located][hits.point]
    allowed = {*zip(chains.chain, network.track_id, strict=True), *zip(chains.chain, network.track_name, strict=True)}
    keep &= (names == "") | np.array([key in allowed for key in zip(hits.line, names, strict=True)], bool)
    hits = hits[keep]
    hits = hits[np.lexsort((hits.at_m, hits.line))]

    # An OpenStreetMap milestone with several values has a row for each.
    post_index = pd.factorize(posts.get_texts("@id"))[0] if "@id" in posts.table else np.arange(len(posts))
    is_overlength = pd.Series(posts.get_texts(name), dtype="str").str.contains(_OVERLENGTH).to_numpy(bool)
    rows, confirmed = [], []
    for first, last in zip(*find_groups(mark_changes(hits.line)), strict=True):
        row, at_m, chain = located[hits.point[first : last + 1]], hits.at_m[first : last + 1], hits.line[first]
        selected = _select_values(row, post_index[row], at_m, before[row])
        row, at_m = row[selected], at_m[selected]
        signs = _find_signs(at_m, before[row], after[row])
        confirmed += row[list(signs)].tolist()
        labels = _generate_labels(at_m, before[row], after[row], is_overlength[row], signs, chains.lines.end_m[chain])
        rows += [(chain, *label) for label in labels]
    chain_km = LinearAttribute.from_rows(rows)

    # Map the labels from the merged lines back to the tracks.
    low_m, high_m = np.sort([chains.start_m, chains.end_m], axis=0)
    to_axis_m = chains.lines.to_axis_m
    first_span = np.searchsorted(to_axis_m(chain_km.line, chain_km.to_m), to_axis_m(chains.chain, low_m))
    stop_span = np.searchsorted(to_axis_m(chain_km.line, chain_km.from_m), to_axis_m(chains.chain, high_m))
    track, span = expand_ranges(first_span, stop_span)
    ends_m = np.stack([np.maximum(chain_km.from_m[span], low_m[track]), np.minimum(chain_km.to_m[span], high_m[track])])
    km_per_m = (chain_km.to_value - chain_km.from_value) / (chain_km.to_m - chain_km.from_m)
    km = chain_km.from_value[span] + (ends_m - chain_km.from_m[span]) * km_per_m[span]
    track_m = (ends_m - chains.start_m[track]) / (chains.end_m - chains.start_m)[track] * network.lines.end_m[track]
    track_rows = np.stack([track, *track_m, *km], axis=1)[~np.isin(track, network.kilometres.line)]
    notes = _describe_posts(posts, post_index, located, located[hits.point], np.array(confirmed, int))
    kilometres = LinearAttribute.from_rows(np.concatenate([network.kilometres.to_rows(), track_rows]))
    return replace(network, kilometres=kilometres, notes=(*network.notes, *notes))


def _describe_posts(
    posts: Records, post_index: IntArray, located: IntArray, nearby: IntArray, confirmed: IntArray
) -> list[str]:
    """Return notes that name each dropped post. The last three arguments are the rows left after each step."""
    first_rows = np.unique(post_index, return_index=True)[1]
    names = posts.get_texts("@id")[first_rows] if "@id" in posts.table else list(map(posts.describe_row, first_rows))
    remaining = [set(post_index[rows].tolist()) for rows in (first_rows, located, nearby, confirmed)]
    reasons = (
        "lack a kilometre or coordinates",
        f"are not within {_MAX_OFFSET_M:g} m of their line",
        "no neighbouring post confirms",
    )
    notes = [f"{len(remaining[2])} of {len(names)} kilometre posts are near their line."]
    for reason, (given, keep) in zip(reasons, itertools.pairwise(remaining), strict=True):
        if dropped := given - keep:
            notes.append(f"Skipped posts that {reason}: {format_name_list(names[index] for index in dropped)}.")
    return [f"{posts.path.name}: {note}" for note in notes]


def _is_consistent(km_difference: FloatArray, distance_m: FloatArray) -> BoolArray:
    return np.abs(km_difference * 1000 - distance_m) <= 30 + 0.03 * distance_m


def _select_values(row: IntArray, post_index: IntArray, at_m: FloatArray, km: FloatArray) -> BoolArray:
    """Of a post's several values, keep the one that most posts on the line agree with; in a tie, the earliest."""
    selected = np.ones(len(row), bool)
    weights = 1 + 1 / (2 + row) / len(row)
    for post in np.flatnonzero(np.bincount(post_index) > 1):
        own = np.flatnonzero(post_index == post)
        distance_m = np.abs(at_m - at_m[own, None])
        agrees = _is_consistent(np.abs(km - km[own, None]), distance_m) & (distance_m < _MAX_SERIES_GAP_M)
        selected[own] = row[own] == row[own[np.argmax(agrees @ weights)]]
    return selected


def _make_agreement_test(at_m: FloatArray, before: FloatArray, after: FloatArray) -> Callable[[int, int, int], bool]:
    def is_consistent(one: int, other: int, sign: int) -> bool:
        low, high = (one, other) if sign > 0 else (other, one)
        return bool(_is_consistent(before[high] - after[low], at_m[other] - at_m[one]))

    return is_consistent


def _find_signs(at_m: FloatArray, before: FloatArray, after: FloatArray) -> dict[int, int]:
    """Return, for each post that a neighbour confirms, +1 if kilometres increase with `at_m` there, else -1."""
    is_consistent = _make_agreement_test(at_m, before, after)
    # A post that is inconsistent with all its neighbours is an outlier or belongs to another line.
    count = len(at_m)
    signs: dict[int, int] = {}
    for one, step, sign in itertools.product(range(count), (3, 2, 1), (1, -1)):
        if one + step < count and at_m[one + step] - at_m[one] > 40 and is_consistent(one, one + step, sign):
            signs[one] = signs[one + step] = sign
    if not signs and count == 2 and abs(abs(before[1] - before[0]) * 1000 / max(at_m[1] - at_m[0], 1) - 1) < 0.5:
        signs = dict.fromkeys((0, 1), int(np.sign(before[1] - before[0])))
    return signs


def _generate_labels(
    at_m: FloatArray,
    before: FloatArray,
    after: FloatArray,
    is_overlength: BoolArray,
    signs: dict[int, int],
    length_m: float,
) -> Iterator[tuple[float, ...]]:
    """Yield (from_m, to_m, from km, to km) along one line. `before` and `after` refer to increasing kilometres."""
    is_consistent, keep = _make_agreement_test(at_m, before, after), sorted(signs)
    # An overlength post whose value reaches that of the next regular post would duplicate kilometres.
    regular = [post for post in keep if not is_overlength[post]]
    for post in sorted(set(keep) - set(regular)):
        following = (other for other in regular[:: signs[post]] if (other - post) * signs[post] > 0)
        if (other := next(following, None)) is not None and after[post] >= before[other]:
            keep.remove(post)
    duplicates = {
        current
        for previous, current in itertools.pairwise(keep)
        if (before[previous], after[previous]) == (before[current], after[current])
        and at_m[current] - at_m[previous] < _SAME_POST_M
    }
    keep = [post for post in keep if post not in duplicates]  # each track of a line may have its own post

    def extrapolate_label(post: int, to_m: float) -> tuple[float, ...]:
        is_increasing = (to_m - at_m[post]) * signs[post] > 0
        km = after[post] if is_increasing else before[post]
        to_m = float(np.clip(to_m, at_m[post] - _MAX_EXTRAPOLATION_M, at_m[post] + _MAX_EXTRAPOLATION_M))
        return at_m[post], to_m, km, km + signs[post] * (to_m - at_m[post]) / 1000

    if keep:
        yield extrapolate_label(keep[0], 0)
        yield extrapolate_label(keep[-1], length_m)
    for one, other in itertools.pairwise(keep):
        low, high = (one, other) if signs[one] > 0 else (other, one)
        if signs[one] != signs[other]:
            yield from (extrapolate_label(post, (at_m[one] + at_m[other]) / 2) for post in (one, other))
        elif is_consistent(one, other, signs[one]):
            yield at_m[low], at_m[high], after[low], before[high]
        else:  # an undeclared discontinuity: by convention, counting continues from the lower post
            start_m, end_m, start_km, end_km = extrapolate_label(low, at_m[high])
            if start_km <= before[high] < end_km:
                # A small excess is the posts' displacement. A larger one is an overlength, which stays unlabelled.
                if (end_km - before[high]) * 1000 > 2 * _MAX_OFFSET_M:
                    end_m = start_m + signs[low] * (before[high] - start_km) * 1000
                end_km = before[high] - _LABEL_MARGIN_KM
            yield start_m, end_m, start_km, end_km
