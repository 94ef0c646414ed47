"""The parts of ``salt-run rancher.provision`` that run on the master."""
