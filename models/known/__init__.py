"""Inputs whose values are known in advance, such as a weather forecast, and holidays.

`log` keeps the values with the times at which they were issued. Tasks read them through `lookup`.
"""
