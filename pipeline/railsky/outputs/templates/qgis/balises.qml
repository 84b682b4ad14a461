{% extends "qgis/layer.qml" %}
{% from "qgis/symbols.qml" import marker, rules %}
{% block attributes %}labelsEnabled="1" hasScaleBasedVisibilityFlag="1" minScale="150000" maxScale="0"{% endblock %}
{% block style %}
{% call(index) rules("marker", [
  ("virtual balise" ~ label_suffix, "\"kind\" = 'virtual'"),
  ("physical balise" ~ label_suffix, "\"kind\" = 'physical'"),
]) %}
{% if index == 0 %}
{{ marker("circle", palette.BALISE_COLOURS.virtual, 3.3, palette.TEXT_COLOUR, 0.6, level=1) }}
{% else %}
{{ marker("diamond", palette.BALISE_COLOURS.physical, 6.2, "#ffffff", 0.6) }}
{% endif %}
{% endcall %}
{% set label = "concat(name, if(direction = 'both', '', concat(' ', direction)), if(provisional, ' (provisional)', ''))" %}
<labeling type="simple">
  <settings>
    <text-style fieldName="{{ label }}" isExpression="1" fontSize="9" fontSizeUnit="Point" fontWeight="75"
                namedStyle="Bold" textColor="{{ palette.parse_hex_colour(palette.TEXT_COLOUR)|join(',') }},255" textOpacity="1" allowHtml="0">
      <text-buffer bufferDraw="1" bufferSize="0.9" bufferSizeUnits="MM" bufferColor="255,255,255,255" bufferOpacity="1"/>
    </text-style>
    <placement placement="0" dist="4.5" distUnits="MM" priority="10"/>
    <rendering drawLabels="1"/>
  </settings>
</labeling>
{% endblock %}
{% block title %}concat("name", ', ', "kind"){% endblock %}
