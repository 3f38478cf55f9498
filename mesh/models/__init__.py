"""Users' pydantic models and dataclasses, to and from JSON."""
