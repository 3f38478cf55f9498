"""`{{ }}` expressions: parsed by Jinja, and compiled to closures that can reach only data."""
