{% extends "qgis/layer.qml" %}
{% from "qgis/symbols.qml" import line, rules %}
{% block style %}
{% call(index) rules("line", [
  ("clear on the left" ~ label_suffix, "\"side\" != 'right'"),
  ("clear on the right" ~ label_suffix, "\"side\" != 'left'"),
]) %}
{{ line(palette.RATING_COLOURS["unsuitable"], 1.0, offset_mm=(-3.4, 3.4)[index]) }}
{% endcall %}
{% endblock %}
{% block title %}concat("rank", ': ', "side", ', above ', "elevation_deg", '°'){% endblock %}
