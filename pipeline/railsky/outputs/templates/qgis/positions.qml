{% extends "qgis/layer.qml" %}
{% from "qgis/symbols.qml" import marker, rules %}
{% block attributes %}hasScaleBasedVisibilityFlag="1" minScale="1000" maxScale="0"{% endblock %}
{% block style %}
{% set suitable, marginal = limits.suitable_from, limits.marginal_from %}
{% set known = '"valid" AND NOT "unseen" AND "availability"' %}
{% call(index) rules("marker", [
  ("available from %g %%%s"|format(suitable * 100, label_suffix), "%s >= %s"|format(known, suitable)),
  ("available from %g %%%s"|format(marginal * 100, label_suffix),
   '%s >= %s AND "availability" < %s'|format(known, marginal, suitable)),
  ("available under %g %%%s"|format(marginal * 100, label_suffix), "%s < %s"|format(known, marginal)),
  ("no evidence" ~ label_suffix, "ELSE"),
]) %}
{{ marker("circle", (palette.RATING_COLOURS.values()|list)[index], 1.5, "#ffffff", 0.2) }}
{% endcall %}
{% endblock %}
{% block title %}concat("run", ', ', round("distance_m"), ' m'){% endblock %}
