"""The steps that only a StarlingX controller has."""
