{#- Manages the VMs in pillar proxmox_vm. If it is invalid, the first state fails and no VM changes. #}
{%- set vms = salt["proxmox_vm.settings"]().vms %}
proxmox-vm-checked:
  proxmox_vm.checked: []

{#- Deletions come first, since they free ids and space. #}
{%- for ensure in ("absent", "present") %}
{%- for name in vms if vms[name] == ensure %}

{{ ("proxmox-vm-" ~ ensure ~ "-" ~ name) | json }}:
  proxmox_vm.{{ ensure }}:
    - name: {{ name | json }}
    - require:
      - proxmox_vm: proxmox-vm-checked
{%- endfor %}
{%- endfor %}
