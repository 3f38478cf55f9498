"""What each type of activity does when a branch reaches it. `table` lists the types."""
