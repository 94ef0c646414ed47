# The baseline: the formula's steps as a playbook, written to be fast. It gathers no facts, and skips
# the download when the pinned version is installed.
- hosts: all
  gather_facts: false
  vars:
    identity: /opt/openziti/etc/identities/monky-host.{{ inventory_hostname }}.json
    deb: "{{ base_url }}/{{ version }}/monky-deployd_{{ version }}_{{ arch }}.deb"
  tasks:
    - name: Find the identity
      ansible.builtin.stat: {path: "{{ identity }}", get_checksum: false, get_mime: false, get_attributes: false}
      register: identity_file
      failed_when: not identity_file.stat.exists

    - name: Read the installed version
      ansible.builtin.command: dpkg-query -W -f=${Version} monky-deployd
      args: {expand_argument_vars: false}
      register: installed
      changed_when: false
      failed_when: false

    - when: installed.stdout != version
      block:
        - name: Download
          ansible.builtin.get_url:
            url: "{{ deb }}"
            dest: /var/cache/monky-deployd.deb
            headers: {DEPLOY-TOKEN: "{{ download_token }}"}
            checksum: sha256:{{ deb }}.sha256
          no_log: true
        - name: Install
          ansible.builtin.command: dpkg -i /var/cache/monky-deployd.deb
          notify: Tick

    # ansible-core has no acl module.
    - name: Let the agent read the identity
      ansible.builtin.shell: |
        setpriv --reuid=monky-deployd --regid=monky-deployd --init-groups test -r {{ identity }} && exit
        setfacl -m u:monky-deployd:rx {{ identity | dirname }}
        setfacl -m u:monky-deployd:r {{ identity }}
        echo changed
      register: acl
      changed_when: acl.stdout != ""
      notify: Tick

    - name: Write the configuration
      ansible.builtin.copy: {content: "{{ config }}", dest: /etc/monky-deployd/config.yaml, group: monky-deployd, mode: "0640"}
      notify: Tick

    - name: Write the CA
      ansible.builtin.copy: {content: "{{ bao_ca_pem }}", dest: /etc/monky-deployd/openbao-ca.pem, mode: "0644"}
      notify: Tick

    - name: Keep the proxy off
      ansible.builtin.systemd_service: {name: monky-deployd-proxy.service, state: stopped, enabled: false}

    - name: Deliver the grant
      ansible.builtin.copy: {content: "{{ bootstrap_grant }}", dest: /etc/monky-deployd/bootstrap.jwt, owner: monky-deployd, mode: "0600"}
      when: bootstrap_grant is defined
      no_log: true
      notify: Tick

    - name: Keep the timer on
      ansible.builtin.systemd_service: {name: monky-deployd.timer, state: started, enabled: true}

    - ansible.builtin.meta: flush_handlers

    - name: Ask for the status
      ansible.builtin.command: monky-deployd status
      changed_when: false

  handlers:
    - name: Tick
      ansible.builtin.command: systemctl start monky-deployd.service
