"""Runs the command as `python -m tercet.cli`, which is how MPI ranks are started."""

import sys

from .main import main

sys.exit(main())
