"""Cortical thickness."""
