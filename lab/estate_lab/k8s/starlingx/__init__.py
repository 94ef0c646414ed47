"""Make a node look like a StarlingX controller. etcd and lighttpd are real, and the rest are stand-ins."""
