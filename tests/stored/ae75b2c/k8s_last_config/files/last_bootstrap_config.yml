prev_system_mode: duplex
prev_timezone: Europe/Tallinn
prev_distributed_cloud_role: subcloud
prev_management_dynamic_address_allocation: false
prev_cluster_host_dynamic_address_allocation: false
prev_pxeboot_subnet: 169.254.203.0/24
prev_management_subnet: 192.168.10.0/24
prev_cluster_host_subnet: 192.168.20.0/24
prev_cluster_pod_subnet: 172.17.0.0/16
prev_cluster_service_subnet: 10.112.0.0/12
prev_external_oam_subnet: 198.51.100.0/24
prev_external_oam_gateway_address: 198.51.100.1
prev_external_oam_floating_address: 198.51.100.10
prev_management_multicast_subnet: 239.1.2.0/28
prev_dns_servers: 192.0.2.54,192.0.2.53
prev_docker_http_proxy: http://me:made-up@proxy.example:3128
prev_docker_https_proxy: http://proxy.example:3129
prev_docker_no_proxy: a.example,b.example
prev_pxeboot_start_address: 169.254.203.5
prev_pxeboot_end_address: 169.254.203.50
prev_management_start_address: 192.168.10.5
prev_management_end_address: 192.168.10.50
prev_cluster_host_start_address: 192.168.20.5
prev_cluster_host_end_address: 192.168.20.50
prev_cluster_pod_start_address: 172.17.0.1
prev_cluster_pod_end_address: derived
prev_cluster_service_start_address: 10.112.0.1
prev_cluster_service_end_address: 10.120.0.1
prev_external_oam_start_address: 198.51.100.5
prev_external_oam_end_address: 198.51.100.50
prev_management_multicast_start_address: 239.1.2.2
prev_management_multicast_end_address: 239.1.2.12
prev_external_oam_node_0_address: 198.51.100.21
prev_external_oam_node_1_address: 198.51.100.22
prev_apiserver_cert_sans: [api.example.org, 'fd00::7']
prev_k8s_root_ca_cert: /root/ca.crt
prev_k8s_root_ca_key: /root/ca.key
prev_apiserver_oidc: {client_id: k8s, issuer_url: 'https://id.example.org', username_claim: email}
prev_docker_registries:
  k8s.gcr.io: {url: null}
  gcr.io: {url: null}
  quay.io: {url: 'mirror.example:5000/quay'}
  docker.io: {url: null}
  unified: {url: 'mirror.example:5000'}
