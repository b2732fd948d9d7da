"""Live proof: each call is scored when its horizon passes, and a series whose calls stop coming true falls silent."""

from .docket import Docket
from .drift import Drift
from .standing import Call, Standing

__all__ = ["Call", "Docket", "Drift", "Standing"]
