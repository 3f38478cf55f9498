"""The watchdog: a child process that answers for a serving process which stalls or dies.

A handler can stop every thread of its process, by holding the GIL, so only another process can be
relied on to keep its task alive. One watchdog serves all the services of a process. Each service
shares a `table` of its tasks with it, and writes a heartbeat there. The watchdog connects to the
server only when a heartbeat is late, or the process has died.

In the serving process: `watch`, `launcher`. In the watchdog: `main`, `stand_in`.
"""
