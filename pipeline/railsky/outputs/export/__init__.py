"""CSV, GeoJSON and KML exports."""
