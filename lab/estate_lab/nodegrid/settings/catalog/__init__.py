"""The settings that the emulated firmware has. ``firmware`` puts the sections together for one unit."""
