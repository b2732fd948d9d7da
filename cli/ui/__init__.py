"""`tercet ui`: a read-only site about an app, or about files.

A `Source` (`source.py`) is filled from the topics (`topic_source.py`) or from files (`file_source.py`), and keeps its
records in `cache.py`. Each view is a function from a source and a query to a template's values: `overview.py`,
`series.py`, `explanations.py`, `search.py` and `question.py`. `server.py` gives them their addresses, behind
`access.py`. The browser runs `static/`, whose `series.js` is the place to start.
"""
