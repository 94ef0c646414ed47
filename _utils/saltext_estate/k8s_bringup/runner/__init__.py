"""How the master brings up a cluster, for ``salt-run k8s_bringup.run`` and for a stage of ``estate``."""
