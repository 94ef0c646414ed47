---
# Overrides for a duplex lab, as an operator keeps them for the playbook.
system_mode: Duplex
timezone: Europe/Tallinn

dns_servers:
  - 192.0.2.53
  - 192.0.2.54

external_oam_subnet: 198.51.100.0/24
external_oam_gateway_address: 198.51.100.1
external_oam_floating_address: 198.51.100.10
external_oam_node_0_address: 198.51.100.11
external_oam_node_1_address: 198.51.100.12
management_subnet: 192.168.204.0/24
management_start_address: 192.168.204.2
management_end_address: 192.168.204.50
management_dynamic_address_allocation: False

admin_username: admin
admin_password: s3cret-Admin*
ansible_become_pass: s3cret-Sudo*
password_change: false
wipe_ceph_osds: true

docker_http_proxy: http://me:s3cret@proxy.example.com:3128
docker_no_proxy:
  - registry.example.com
docker_registries:
  quay.io:
    url: registry.example.com:5000/quay.io
  gcr.io:
    url:
  defaults:
    url: registry.example.com:5000
    type: docker
    username: puller
    password: s3cret-Pull*

k8s_root_ca_cert: ''
k8s_root_ca_key: ''
apiserver_cert_sans: [k8s.example.com]
apiserver_oidc: {}
