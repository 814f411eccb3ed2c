"""Every change of a job's state."""
