"""From files and YAML text to a tree of nodes that know where they were written."""
