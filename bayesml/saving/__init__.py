"""Fitted models as files of arrays and JSON."""

from bayesml.saving.files import load, save

__all__ = ["load", "save"]
