"""A plugin that sets the environment of the processes which tests start."""

import os

# What a command writes to standard error must not depend on whether its kernels are compiled yet.
os.environ["TERCET_QUIET_COMPILING"] = "1"
# Or else each of hundreds of processes would parse all the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A test's broker stops before Java's optimising compiler has paid for itself.
os.environ["JAVA_TOOL_OPTIONS"] = f"-XX:TieredStopAtLevel=1 {os.environ.get('JAVA_TOOL_OPTIONS', '')}"
