"""The ``salt-proxy`` services that a minion runs for the devices in pillar ``nodegrid:proxies``."""
