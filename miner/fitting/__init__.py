"""Fits a model to examples. Every rank runs every step, and the heavy ones are shared out."""

from .model import Fitted, fit_model

__all__ = ["Fitted", "fit_model"]
