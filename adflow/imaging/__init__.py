"""Images, grids, transforms, resampling, measures and quality control."""
