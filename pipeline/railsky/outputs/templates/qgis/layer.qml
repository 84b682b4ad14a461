<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="AllStyleCategories" {% block attributes %}{% endblock %}>
  {% block style %}{% endblock %}
  <aliases>
  {% for column in columns %}
    <alias field="{{ column.name }}" index="{{ loop.index }}" name="{{ column.alias }}"/>
  {% endfor %}
  </aliases>
  <previewExpression>{% block title %}{% endblock %}</previewExpression>
  <layerGeometryType>{{ 0 if layer.geometry == "Point" else 1 }}</layerGeometryType>
</qgis>
