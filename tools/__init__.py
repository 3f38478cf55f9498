"""Programs that write the generated files of this repository. They are not in the wheel."""
