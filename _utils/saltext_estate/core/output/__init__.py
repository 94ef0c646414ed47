"""What states and runners give back: returns, tables, progress lines and events, and output files."""
