"""The Celery tasks and the sweep: load, decide, save."""
