"""The values of a flow: literals, references, pipes, expressions and maps."""
