"""The parts of ``salt-run rancher.provision``, and of a stage of clusters, that run on the master."""
