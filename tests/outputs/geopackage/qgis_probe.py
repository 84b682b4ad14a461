"""Script for the system Python: render a GeoPackage in QGIS, and print its layers' properties as JSON.

Usage: qgis_probe.py GEOPACKAGE IMAGE SCALE
"""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProject,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize


def render_layers(layers, image_path, scale):
    """Save a map centred on the segments, and return the texts of the rendered labels."""
    settings = QgsMapSettings()
    settings.setLayers(list(layers.values()))
    settings.setDestinationCrs(QgsCoordinateReferenceSystem("EPSG:3857"))
    settings.setOutputSize(QSize(1200, 500))
    settings.setOutputDpi(96)
    transform = QgsCoordinateTransform(layers["segments"].crs(), settings.destinationCrs(), QgsProject.instance())
    extent = transform.transformBoundingBox(layers["segments"].extent())
    settings.setExtent(extent)
    extent.scale(scale / settings.scale())
    settings.setExtent(extent)
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(image_path)
    results = job.takeLabelingResults()
    return [label.labelText for label in results.allLabels()]


def describe_layer(layer):
    return {
        "valid": layer.isValid(),
        "legend": [item.label() for item in layer.renderer().legendSymbolItems()],
        "aliases": layer.attributeAliases(),
        "description": layer.dataComment() or layer.metadata().abstract(),
        "shown_at": [scale for scale in (500, 25_000) if layer.isInScaleRange(scale)],
    }


def main(geopackage, image_path, scale):
    names = ("balises", "positions", "balise_zones", "segments")
    layers = {name: QgsVectorLayer(f"{geopackage}|layername={name}", name, "ogr") for name in names}
    labels = render_layers(layers, image_path, float(scale))
    print(json.dumps({"labels": labels, **{name: describe_layer(layer) for name, layer in layers.items()}}))


if __name__ == "__main__":
    application = QgsApplication([], False)
    application.initQgis()
    main(*sys.argv[1:])
    application.exitQgis()
