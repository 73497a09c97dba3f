"""The dashboard and the report: call an operation, and render."""
