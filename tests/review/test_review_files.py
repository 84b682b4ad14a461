import json

import pytest

from railsky.core.errors import InputError
from railsky.review.entries import Review
from railsky.review.files import read_review

CLEAN = "action,track,km_from,km_to,rating,author,date,reason\nset-rating,1,12.4,12.46,suitable,AB,2026-03-20,gefällt\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "review.csv").write_text(text, encoding="utf-8")
        return read_review(tmp_path / "review.csv")

    return read_text


def test_spreadsheet_export_gives_the_same_entries(read):
    header = "\ufeffAction;Track;From (km);To (km);Rating;Author;Date;Reason\r\n"
    saved = header + ";;;;;;;\r\nSet rating;1;12,4;12,46;Suitable;AB;20.03.2026;gefällt\r\n"
    assert read(saved) == read(CLEAN)


def test_header_alone_is_an_empty_review(read):
    assert read("action,author,date,reason\n").entries == ()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("author,", "name,", "no column author"),
        (",AB,", ",,", "line 2.*author.*is empty"),
        ("2026-03-20", "soon", "line 2.*not a date"),
        ("set-rating", "approve", "line 2.*'approve'"),
        ("suitable", "", "line 2, set-rating, has no rating"),
        ("set-rating", "reject-frames", "has a rating"),
        ("12.46", "", "line 2 has a range with one end only"),
        ("km_from,km_to", "first,last", 'unknown column "first"'),
    ],
)
def test_invalid_rows_are_rejected(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_stored_entry_keeps_its_seen_runs_until_its_date_changes(read):
    first = read(CLEAN).record_seen_runs({"old": "2026-01-01", "later": "2026-04-01"}, None)
    stored = Review.from_json(json.loads(json.dumps(first.to_json())))
    dates = {"old": "2026-01-01", "added": "2026-02-01"}
    assert read(CLEAN).record_seen_runs(dates, stored).entries[0].seen_groups == ("old",)
    assert read(CLEAN.replace("03-20", "03-21")).record_seen_runs(dates, stored).entries[0].seen_groups == (
        "old",
        "added",
    )
