"""The SQL. Each change of state is one statement that also writes its audit entry."""
