"""The interface to JetStream (the port), with one implementation on NATS and one in memory."""
