"""The request handlers of the stand-in, one file for each kind of resource."""
