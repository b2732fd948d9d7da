"""Offline work: history files, mining on MPI, and replay."""
