"""The runner's operations on equipment by its name, whichever unit it is on."""
