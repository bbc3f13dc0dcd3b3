"""Lens models, rig calibration and stitching of camera images into the cube-map strip."""
