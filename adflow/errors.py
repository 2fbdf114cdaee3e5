"""Errors whose message is written for the user and is shown without a traceback."""


class AdflowError(Exception):
    """Something the user can put right."""


class ScanError(AdflowError):
    """One scan cannot be processed; the others can."""


class DatasetError(AdflowError):
    """A dataset, a table or an output folder cannot be used."""


class ModelError(AdflowError):
    """A model folder or a recipe cannot be used."""
