"""Networks, one a module. See :class:`adflow.models.network.Network`."""

IMAGENET_SHA256 = "a756a086851c8d5a8de135ec15c76b90ea56cb5aef450e3299107e659e725bb1"
"""Of Inception-v4's published weights. It is here so that reports can know them without importing PyTorch."""
