"""What the lab runs Infralib against: stand-ins for the clouds and Argo CD, OpenTofu, git and modules."""
