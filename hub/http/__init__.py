"""What all routes share: reading requests, finding the caller, and reporting errors."""
