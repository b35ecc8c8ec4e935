"""A sweep's plan, its finished jobs, and their merged report."""
