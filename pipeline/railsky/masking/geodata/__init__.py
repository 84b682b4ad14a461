"""Sky masks by ray casting against LiDAR, height rasters and buildings."""
