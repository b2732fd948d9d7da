"""Turns results into text, figures and HTML pages. It computes no result of its own, and knows nothing of the miner.

Only `style`, the figures and the pages import matplotlib, which is slow to load. The other modules import those when a
picture is asked for.
"""
