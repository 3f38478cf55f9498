"""Pure state machines: (state, message, time) -> (change, effects). No I/O, clock or chance."""
