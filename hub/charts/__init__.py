"""Rendering a revision's charts for members: asking them, running Helm, and sharing what can be shared."""
