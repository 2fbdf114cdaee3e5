"""Networks, one a module. See :class:`adflow.models.network.Network`."""
