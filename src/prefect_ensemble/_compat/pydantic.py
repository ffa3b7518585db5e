"""Pydantic's metaclass, which it does not export."""

from pydantic._internal._model_construction import ModelMetaclass

__all__ = ["ModelMetaclass"]
