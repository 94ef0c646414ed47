"""
The engine of the ``nodegrid`` runner, which works on many devices from one process without proxy minions.

These modules select the devices and run a task on each, on the master or on a gateway minion.
``operations`` has the runner's functions and their tasks.
"""
