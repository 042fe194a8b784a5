"""The fault run: real holders on a real cluster under faults, and a checker of what they recorded."""
