"""Real faults against real processes: `make faults`."""
