"""The CLI's text: formatting lines, parsing output and masking secrets. Nothing here talks to a device."""
