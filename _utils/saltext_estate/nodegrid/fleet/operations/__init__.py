"""The functions of the ``nodegrid`` runner, with the tasks that they run on each device."""
