"""One module for each function of the ``nodegrid`` runner, with the tasks that it runs on each device."""
