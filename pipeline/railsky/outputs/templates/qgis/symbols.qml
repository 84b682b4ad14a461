{% macro symbol_layer(class, options) %}
<layer class="{{ class }}" enabled="1" locked="0" pass="{{ kwargs.get('level', 0) }}">
  <Option type="Map">
  {% for name, value in options.items() %}
    <Option type="QString" name="{{ name }}" value="{{ value }}"/>
  {% endfor %}
  </Option>
  {% if kwargs.get("only_if") %}
  <data_defined_properties><Option type="Map"><Option type="Map" name="properties"><Option type="Map" name="enabled">
    <Option type="bool" name="active" value="true"/><Option type="int" name="type" value="3"/>
    <Option type="QString" name="expression" value="{{ kwargs.only_if }}"/>
  </Option></Option><Option type="QString" name="type" value="collection"/></Option></data_defined_properties>
  {% endif %}
</layer>
{% endmacro %}

{% macro line(colour, width_mm, level=0, offset_mm=0, cap="flat", dashes="", only_if="") %}
{{ symbol_layer("SimpleLine", {
  "line_color": colour, "line_width": width_mm, "offset": offset_mm, "capstyle": cap, "joinstyle": "round",
  "use_custom_dash": 1 if dashes else 0, "customdash": dashes,
}, level=level, only_if=only_if) }}
{% endmacro %}

{% macro marker(shape, colour, size_mm, outline, outline_mm, level=0) %}
{{ symbol_layer("SimpleMarker", {
  "name": shape, "color": colour, "size": size_mm, "outline_color": outline, "outline_width": outline_mm,
  "joinstyle": "miter",
}, level=level) }}
{% endmacro %}

{# Rules are (label, filter) pairs. The caller gives the symbol layers of the rule with the index it is passed. #}
{% macro rules(type, rules) %}
<renderer-v2 type="RuleRenderer" symbollevels="1">
  <rules key="root">
  {% for label, filter in rules %}
    <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ label }}" filter="{{ filter }}"/>
  {% endfor %}
  </rules>
  <symbols>
  {% for _ in rules %}
    <symbol type="{{ type }}" name="{{ loop.index0 }}" alpha="1" clip_to_extent="1">{{ caller(loop.index0) }}</symbol>
  {% endfor %}
  </symbols>
</renderer-v2>
{% endmacro %}
