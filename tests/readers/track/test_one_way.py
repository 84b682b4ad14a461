"""One-way working from centreline columns and OpenStreetMap tags."""

import io

import numpy as np
import pytest

from railsky.core.errors import InputError
from railsky.track.network import Network
from track_samples import build_network

EASTBOUND = [(0, 0), (1000, 0)]


def list_permitted_signs(network, at_m=500):
    return [sign for sign in (1, -1) if network.permits_travel(np.array([0]), np.array([at_m]), sign)[0]]


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, [1, -1]),
        ({"one_way": "no"}, [1, -1]),
        ({"one_way": "Forward"}, [1]),
        ({"oneway": True}, [1]),
        ({"oneway": -1}, [-1]),
        # These tracks are digitised against their kilometres, and are reversed on reading.
        ({"one_way": "forward", "km_from": 2, "km_to": 1}, [1]),
        ({"one_way": "yes", "km_from": 2, "km_to": 1}, [-1]),
    ],
)
def test_column_gives_the_permitted_direction(tmp_path, properties, expected):
    network = build_network(tmp_path, (EASTBOUND, properties))
    assert list_permitted_signs(network) == expected
    assert list_permitted_signs(Network.from_bytes(network.to_bytes())) == expected


def test_merged_features_keep_their_own_direction(tmp_path):
    features = (EASTBOUND, {"id": "1", "oneway": "no"}), ([(2000, 0), (1000, 0)], {"id": "1", "oneway": "yes"})
    network = build_network(tmp_path, *features)
    assert (list_permitted_signs(network, 500), list_permitted_signs(network, 1500)) == ([1, -1], [-1])


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"oneway": "yes"}, [1]),
        ({"oneway": "yes", "railway:bidirectional": "signals"}, [1, -1]),
        ({"railway:preferred_direction": "backward"}, [1, -1]),
        ({"railway:preferred_direction": "backward", "railway:bidirectional": "regular"}, [1, -1]),
        ({"railway:preferred_direction": "backward", "railway:bidirectional": "possible"}, [-1]),
    ],
)
def test_openstreetmap_tags_give_the_permitted_direction(tmp_path, tags, expected):
    network = build_network(tmp_path, (EASTBOUND, {"@id": "way/1", "railway": "rail", **tags}))
    assert list_permitted_signs(network) == expected


def test_unknown_value_is_rejected(tmp_path):
    with pytest.raises(InputError, match="'up'"):
        build_network(tmp_path, (EASTBOUND, {"one_way": "up"}))


def test_network_stored_without_one_way_working_permits_both_directions(tmp_path):
    arrays = dict(np.load(io.BytesIO(build_network(tmp_path, (EASTBOUND, {"oneway": "yes"})).to_bytes())))
    del arrays["one_way"]
    np.savez(tmp_path / "network.npz", **arrays)
    assert list_permitted_signs(Network.from_bytes((tmp_path / "network.npz").read_bytes())) == [1, -1]
