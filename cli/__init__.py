"""Thin commands that join the other packages."""
