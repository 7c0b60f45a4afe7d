"""Diagrams, the policy report, diffs and simulation: all made from the objects that run."""
