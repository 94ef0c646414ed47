"""The steps and checks that only a StarlingX controller needs (``profile: starlingx``)."""
