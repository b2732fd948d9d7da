"""Relays a topic that someone else owns into the ticks topic."""

from .relay import ingest

__all__ = ["ingest"]
