"""Architectures, the model folder, prediction and saliency."""
