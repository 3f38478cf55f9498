"""From a document that fits the grammar to the graphs that the core runs."""
