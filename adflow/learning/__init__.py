"""Cohorts, splits, training, evaluation and statistics."""
