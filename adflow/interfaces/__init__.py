"""Thin Nipype wrappers over the plain functions of the lower layers."""
