"""A seeded simulator: the production client, router and workers, on a faulty imaginary network.

loop     virtual time, and freezing a process        workload  what clients and handlers do
wire     a network that delays, loses and repeats    nemesis   what goes wrong, and when
server   keeps a copy of all that it stored          evidence  what everybody saw
world    the processes around one server             checkers  the promises
client   writes down what it was told                run       one seed, from start to checks

`python -m tests.simulation --seeds 0-999 --jobs 2` runs many seeds.
"""
