{% extends "qgis/layer.qml" %}
{% from "qgis/symbols.qml" import line %}
{% block attributes %}labelsEnabled="1"{% endblock %}
{% block style %}
{# Symbol levels put the worse rating on top where two share a pixel. #}
<renderer-v2 type="categorizedSymbol" attr="rating" symbollevels="1">
  <categories>
  {% for rating, length_km in summary.rating_km.items() %}
    <category value="{{ rating }}" symbol="{{ loop.index0 }}" render="true"
              label="{{ rating }}, {{ length_km|km }} km{{ label_suffix }}"/>
  {% endfor %}
  </categories>
  <symbols>
  {% for rating, colour in palette.RATING_COLOURS.items() %}
    <symbol type="line" name="{{ loop.index0 }}" alpha="1" clip_to_extent="1">
      {{ line("#ffffff", 2.6, cap="round") }}
      {{ line(colour, 2.2 if rating == "unknown" else 1.8, level=loop.index) }}
      {% if rating == "unknown" %}
      {{ line("#ffffff", 1.6, level=loop.index + 1, dashes="0.6;1.2") }}
      {% endif %}
      {# At small scales a segment is shorter than a pixel, and only the round caps of this line are visible. #}
      {{ line(colour, 0.7, level=loop.index + loop.length + 1, cap="round") }}
      {% if has_geodata %}
      {{ line(palette.TEXT_COLOUR, 0.5, level=2 * loop.length + 2, dashes="1;1", only_if="evidence = 'geodata'") }}
      {% endif %}
    </symbol>
  {% endfor %}
  </symbols>
</renderer-v2>
{# Draws no labels: it makes the track an obstacle for the balise labels. #}
<labeling type="simple">
  <settings>
    <text-style fieldName="rating" isExpression="0"/>
    <placement placement="2"/>
    <rendering drawLabels="0" obstacle="1" obstacleFactor="1.4" scaleVisibility="1" scaleMin="0" scaleMax="150000"/>
  </settings>
</labeling>
{% endblock %}
{% block title %}concat("rating", ', ', round("from_m"), ' to ', round("to_m"), ' m, from ', "evidence"){% endblock %}
