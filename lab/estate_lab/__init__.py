"""Emulators and throwaway Salt installations, for demos, rehearsals and tests."""
