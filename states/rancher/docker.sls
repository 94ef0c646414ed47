{#- Installs and starts the distribution's own Docker, which an RKE1 node needs. #}
rancher-docker-package:
  pkg.installed:
    - name: {{ {"Debian": "docker.io"}.get(grains["os_family"], "docker") | json }}
    - unless: command -v docker

rancher-docker-service:
  service.running:
    - name: docker
    - enable: true
    - require:
      - pkg: rancher-docker-package
