"""The small machines that serve jobs, and the table of all machines."""
