"""What the hub answers, and the small requests that it takes."""
