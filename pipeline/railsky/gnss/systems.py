"""The supported satellite systems and shared orbital constants."""

from collections.abc import Iterable

# In order of priority for the receiver clock in GDOP.
SYSTEMS = {"G": "GPS", "E": "Galileo", "R": "GLONASS", "C": "BeiDou"}

EARTH_GM_M3_S2 = 3.986005e14
EARTH_RATE_RAD_S = 7.2921151467e-5
EARTH_RADIUS_M = 6_378_137.0
EARTH_J2 = 1.08262575e-3

# A satellite that broadcasts a worse user range accuracy (URA) counts as unhealthy. Index 7 covers 24 to 48 m.
MAX_URA_INDEX, MAX_URA_M = 7, 48.0


def format_name_list(items: Iterable[str], max_count: int = 12) -> str:
    """Format the sorted unique `items` for a message, such as "E14, E18 and 3 more"."""
    names = sorted(set(items))
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


def describe_unread_satellites(satellites: Iterable[str]) -> tuple[str, ...]:
    """Return a note that lists `satellites`, which a file names but gives no usable data for; () if there are none."""
    names = format_name_list(filter(None, satellites))
    note = f"Satellites excluded, as they have no data of a supported system, message or signal: {names}."
    return (note,) if names else ()
