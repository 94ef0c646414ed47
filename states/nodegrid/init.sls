include:
  - .licenses
  - .settings
