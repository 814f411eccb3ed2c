"""Sites that need a process of their own. Each module is a program that asserts what should hold."""
