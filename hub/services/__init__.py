"""What the API, the console and the tasks do, each as a function of one transaction."""
