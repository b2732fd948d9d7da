"""A plugin, so that what a command writes to standard error does not depend on whether its kernels are compiled yet."""

import os

os.environ["TERCET_QUIET_COMPILING"] = "1"
