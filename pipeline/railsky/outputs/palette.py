"""Colours shared by the QGIS styles, the report and KML, distinguishable under colour blindness."""

RATING_COLOURS = {"suitable": "#2b8cde", "marginal": "#f5c02e", "unsuitable": "#c22f1e", "unknown": "#25282c"}
BALISE_COLOURS = {"virtual": "#ffffff", "physical": "#25282c"}
ZONE_COLOURS = {"forward": "#0b4a80", "reverse": "#6fb3c4"}
TEXT_COLOUR = "#25282c"

SKY_COLOURS = {
    "usable": "#e3f1fd",
    "wire": "#93aec6",
    "margin": "#f1dfae",
    "doubtful": "#8f959d",
    "blocked": "#4b5159",
    "not seen": "#cbbfdb",
}
EPOCH_COLOURS = {"fails": RATING_COLOURS["unsuitable"], "passes": "#cfe5f8"}
MASK_COLOURS = {"blocked": "#46145a48", "edge": "#ffe14dee"}  # RGBA, overlaid on a camera frame


def parse_hex_colour(colour: str) -> tuple[int, int, int]:
    """Convert "#rrggbb" to channel values from 0 to 255."""
    red, green, blue = bytes.fromhex(colour[1:])
    return red, green, blue
