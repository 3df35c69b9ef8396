"""The Celery tasks: each loads from SQL, calls the pure decisions, and saves."""
