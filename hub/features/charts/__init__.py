"""Rendering a revision's charts for members. `task.py` is the chart task, and `helm/` runs Helm."""
