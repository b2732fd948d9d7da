"""Themes: combinations of an A, a B and a C pattern, and perhaps events, after which one outcome is usual."""

from .candidates import ANY, NO_THEME, Candidate, ThemeTable, propose, resolve_expert

__all__ = ["ANY", "NO_THEME", "Candidate", "ThemeTable", "propose", "resolve_expert"]
