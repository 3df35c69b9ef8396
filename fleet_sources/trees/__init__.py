"""Trees: folders in which each placement.yaml defines one placement."""
