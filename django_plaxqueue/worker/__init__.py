"""Running jobs: handlers, drain, and the processes behind runqueueworker."""
