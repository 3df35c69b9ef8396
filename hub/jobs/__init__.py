"""How background jobs run: the Celery worker, its queues and claims, and the sweep. Each task is with its feature."""
