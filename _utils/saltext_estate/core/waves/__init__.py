"""Changes many hosts a few at a time, and stops when that goes wrong. Every runner shares it."""
