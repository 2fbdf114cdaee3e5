"""Engines estimate a bias field, three tissue maps and transforms, and nothing else."""
