"""The stored format: all that mesh writes for itself, declared as types.

These classes are the format's definition. Each is stored as a JSON object with the same field
names, without the fields that have their default, and is checked against its class as it is read.

record    what a journal is made of
state     a machine's state: a head, and tables of rows
job       a job's head and tables, with the rows that `steps` and `undo` declare
machines  the heads and tables of the other machines
messages  what machines are sent through the queue
effects   what a machine asks to have done
events    a job's history
tasks     what workers are sent
values    the small parts that those share
catalog   an app's versions and settings
codec     to and from bytes
upgrade   from each released format to this one; no other code knows an old format

Any change to these classes is a change of format. After a release, it needs a new `codec.FORMAT`
and a step in `upgrade`.

Times are in epoch milliseconds. A *sequence* is a message's place in the app's queue, unless its
field names another stream.
"""
