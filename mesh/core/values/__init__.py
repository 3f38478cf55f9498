"""Large values are stored once, in parts beside their machine's journal, and records name them.

`cut` finds them in a record or a message. `cover` says which stored parts a value can use again, so
that one which grows costs about what was added. `held` tracks those that a state holds.
"""
