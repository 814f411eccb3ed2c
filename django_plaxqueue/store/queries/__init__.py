"""Reading many jobs or queues at once: listings, counts and metrics."""
