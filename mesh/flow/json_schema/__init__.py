"""The JSON Schemas that flows declare for their data."""
