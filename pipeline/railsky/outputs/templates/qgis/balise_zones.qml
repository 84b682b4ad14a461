{% extends "qgis/layer.qml" %}
{% from "qgis/symbols.qml" import line, rules %}
{% block attributes %}hasScaleBasedVisibilityFlag="1" minScale="150000" maxScale="0"{% endblock %}
{% block style %}
{% call(index) rules("line", [
  ("virtual balise possible, forward" ~ label_suffix, "\"direction\" = 'forward'"),
  ("virtual balise possible, reverse" ~ label_suffix, "\"direction\" = 'reverse'"),
]) %}
{{ line((palette.ZONE_COLOURS.values()|list)[index], 0.7, offset_mm=(2.1, -2.1)[index]) }}
{% endcall %}
{% endblock %}
{% block title %}concat("direction", ', ', round("from_m"), ' to ', round("to_m"), ' m'){% endblock %}
