"""The report's folium map. It holds no survey data, because folium would evaluate user text as Jinja."""

from dataclasses import dataclass

import folium
from markupsafe import Markup

_OSM_ATTRIBUTION = '© <a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors'
_BASE_MAPS = {
    "Streets (CARTO)": (
        "https://{s}.basemaps.cartocdn.com/light_all/{z}/{x}/{y}.png",
        f"{_OSM_ATTRIBUTION}, © CARTO",
        19,
    ),
    "Terrain (OpenTopoMap)": (
        "https://{s}.tile.opentopomap.org/{z}/{x}/{y}.png",
        f"{_OSM_ATTRIBUTION}, © OpenTopoMap",
        17,
    ),
    "OpenStreetMap": ("https://tile.openstreetmap.org/{z}/{x}/{y}.png", _OSM_ATTRIBUTION, 19),
}
_MAX_ZOOM = 20


@dataclass(frozen=True)
class LeafletMap:
    """The rendered fragments of a map, for inclusion in the report."""

    name: str  # element id and JavaScript variable
    html: Markup
    script: Markup
    base_maps: dict[str, str]  # title to JavaScript variable


def build_leaflet_map() -> LeafletMap:
    """Return an empty map whose base maps request no tiles until one is selected."""
    leaflet = folium.Map(tiles=None, prefer_canvas=True, zoomSnap=0.25, maxZoom=_MAX_ZOOM, scrollWheelZoom=False)
    leaflet._id = "survey"  # folium's default is random, and the page must be deterministic
    base_maps: dict[str, str] = {}
    for title, (url, attribution, native_zoom) in _BASE_MAPS.items():
        tiles = folium.TileLayer(url, attr=attribution, max_zoom=_MAX_ZOOM, max_native_zoom=native_zoom, show=False)
        tiles._id = str(len(base_maps))
        base_maps[title] = tiles.add_to(leaflet).get_name()
    # The header is omitted, because it loads libraries from the network.
    figure = leaflet.get_root()
    assert isinstance(figure, folium.Figure)
    figure.render()
    return LeafletMap(leaflet.get_name(), Markup(figure.html.render()), Markup(figure.script.render()), base_maps)
