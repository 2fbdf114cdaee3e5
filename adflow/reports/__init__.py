"""Figures and HTML pages, built from what is on disk."""
