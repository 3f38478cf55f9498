"""A real nats-server on this machine, for when no URL names one."""
