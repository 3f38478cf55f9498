"""A seeded simulator: the production client, router and workers, on a faulty imaginary network.

loop        virtual time, and freezing a process       workload   what clients and handlers do
conditions  a seed's link, disk, sizes and limits      generated  a random graph, and its model
wire        a network that delays, loses and repeats   trials     backlogs, hot keys, large values
gauge       the bytes that a process has in flight     nemesis    what goes wrong, and when
server      keeps a copy of all that it stored         evidence   what everybody saw
world       the processes around one server            checkers   the promises
client      writes down what it was told               run        one seed, from start to checks

`python -m tests.simulation --seeds 0-999 --jobs 2` runs many seeds.
"""
