"""Thin Nipype wrappers over the plain functions of the lower layers."""

import os

# Without these, Nipype contacts a telemetry host when it is imported or an interface is made.
os.environ.setdefault("NIPYPE_NO_ET", "1")
os.environ.setdefault("NO_ET", "1")
