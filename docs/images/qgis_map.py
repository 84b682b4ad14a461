"""Run by the system's Python: lays out a GeoPackage in QGIS with nothing but its own styles, and saves the page.

Usage: qgis_map.py GEOPACKAGE IMAGE
"""

import sys

from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsLayoutExporter,
    QgsLayoutItemLegend,
    QgsLayoutItemMap,
    QgsLayoutItemScaleBar,
    QgsLayoutPoint,
    QgsLayoutSize,
    QgsPrintLayout,
    QgsProject,
    QgsVectorLayer,
)

MAP_MM, LEGEND_MM = (175, 150), 112


def main(geopackage, image_path):
    project = QgsProject.instance()
    project.setCrs(QgsCoordinateReferenceSystem("EPSG:3857"))
    project.setEllipsoid("EPSG:7030")
    names = ("segments", "balise_zones", "balises")
    layers = [project.addMapLayer(QgsVectorLayer(f"{geopackage}|layername={name}", name, "ogr")) for name in names]
    extent = QgsCoordinateTransform(layers[0].crs(), project.crs(), project).transformBoundingBox(layers[0].extent())

    layout = QgsPrintLayout(project)
    layout.initializeDefaults()
    layout.pageCollection().page(0).setPageSize(QgsLayoutSize(LEGEND_MM + MAP_MM[0], MAP_MM[1]))
    view, legend, scale = QgsLayoutItemMap(layout), QgsLayoutItemLegend(layout), QgsLayoutItemScaleBar(layout)
    view.attemptResize(QgsLayoutSize(*MAP_MM))
    view.zoomToExtent(extent.scaled(1.15))
    view.setFrameEnabled(True)
    scale.setLinkedMap(view)
    scale.applyDefaultSize()
    scale.setNumberOfSegments(1)
    scale.setUnitsPerSegment(250)
    for item, corner_mm in ((view, (LEGEND_MM, 0)), (legend, (2, 2)), (scale, (4, MAP_MM[1] - 18))):
        item.attemptMove(QgsLayoutPoint(*corner_mm))
        layout.addLayoutItem(item)
    QgsLayoutExporter(layout).renderPageToImage(0, dpi=116).save(image_path)
    project.clear()


if __name__ == "__main__":
    application = QgsApplication([], False)
    application.initQgis()
    main(*sys.argv[1:])
    application.exitQgis()
