"""The Celery workers: what runs the tasks, and the sweep that finds them when a hint is lost."""
