"""Taking messages from the queue, applying them, and sending what follows."""
