"""The commands, grouped by subject.

A command is two functions: `declare_NAME` adds its arguments to a parser, and `run_NAME` does its work. The docstring
of `run_NAME` is its help. Heavy modules are imported inside `run_NAME`, so that `--help` and a mistyped flag answer at
once.
"""
