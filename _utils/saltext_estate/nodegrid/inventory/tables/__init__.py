"""Read the sheets of devices and of ports, from CSV files and workbooks."""
