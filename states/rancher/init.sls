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

# It does not require an active cluster, since a sick one is when it is needed most.
rancher-kubeconfig-{{ name }}:
  rancher.kubeconfig_managed:
    - name: {{ name | json }}
    - require:
      - rancher: rancher-cluster-{{ name }}
{%- endif %}
{%- endif %}
{%- endfor %}
