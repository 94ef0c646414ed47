"""The system and the kinds in the addresses of a Nodegrid's changes. The scope is the device's id."""

SYSTEM = "nodegrid"

SETTING = "setting"  # a page or a list's item, named by its masked path
LICENSE = "license"  # named by its pillar key
IMAGE = "image"  # a firmware image on the device's disk, named by its file name
FIRMWARE = "firmware"  # the running firmware, with the name "version"
