"""Pages and figures that are made from the output of ``adflow-model evaluate``."""
