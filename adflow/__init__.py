"""Raw T1-weighted MRI to tissue maps, medial temporal lobe slices and CNN predictions."""

__version__ = "0.4.0"
