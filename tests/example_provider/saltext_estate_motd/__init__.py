"""A system for saltext-estate that keeps text files, such as the message of the day."""
