"""Camera models, image-circle detection and the camera's mounting on the vehicle."""
