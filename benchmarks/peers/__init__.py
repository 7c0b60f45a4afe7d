"""The same agent in each framework.

A module's `build(job)` gives a function that takes a run's id and returns the run's answer, or an awaitable of it.
"""
