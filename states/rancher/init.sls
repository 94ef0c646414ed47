{#- Manages the clusters in pillar rancher. If that pillar is invalid, only this first state is rendered. #}
rancher-checked:
  rancher.checked: []

{%- for name, cluster in salt["rancher.settings"]().items() %}

rancher-cluster-{{ name }}:
  rancher.cluster_{{ cluster.ensure }}:
    - name: {{ name | json }}
    - require:
      - rancher: rancher-checked

{%- if cluster.ensure == "present" %}
{%- for node in cluster.nodes %}

rancher-node-{{ name }}/{{ node }}:
  rancher.node_registered:
    - name: {{ node | json }}
    - cluster: {{ name | json }}
    - require:
      - rancher: rancher-cluster-{{ name }}
{%- endfor %}

{%- if cluster.nodes %}

rancher-active-{{ name }}:
  rancher.cluster_active:
    - name: {{ name | json }}
    - watch:
      - rancher: rancher-cluster-{{ name }}
{%- for node in cluster.nodes %}
      - rancher: rancher-node-{{ name }}/{{ node }}
{%- endfor %}
{%- endif %}

{%- if cluster.kubeconfig %}

# This does not require an active cluster, because you need the kubeconfig most when the cluster is broken.
rancher-kubeconfig-{{ name }}:
  rancher.kubeconfig_managed:
    - name: {{ name | json }}
    - require:
      - rancher: rancher-cluster-{{ name }}
{%- endif %}
{%- endif %}
{%- endfor %}
