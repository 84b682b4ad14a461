"""Sky networks, edge refinement and inference. Imports without Dask, PyAV or GDAL."""
