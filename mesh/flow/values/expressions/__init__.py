"""`{{ }}` expressions: parsed by Jinja, and compiled to steps that can reach nothing but data."""
