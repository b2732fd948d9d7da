"""Scenes: events that run across several channels, sorted into patterns.

The method follows the scene pattern library of Wu Yirui, Wang Haohang, Wei Dabao and Feng Jun. Its steps are:

1. `heights` turns each channel into robust z-scores above a baseline, which `baseline` fits.
2. `segments` finds each channel's peaks, and the bars around them.
3. `linking` chains one segment of each channel into a scene. `track` runs these three steps on one series.
4. `features` describes each scene by numbers, and `patterns` clusters and classifies those.
5. `significance` tests whether there are more scenes than chance would give.

`fit` runs them all on a history, and `task` runs a fitted model at each B close.
"""

from .task import SceneTask

__all__ = ["SceneTask"]
