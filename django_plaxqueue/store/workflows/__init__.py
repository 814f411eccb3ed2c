"""The SQL of workflows: their steps, waits, children and events."""
