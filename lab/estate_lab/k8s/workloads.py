"""What tests deploy on a node: a stand-in for Calico, and a Helm chart."""

from __future__ import annotations

import gzip

from .images import BUSYBOX, PAUSE, build_tar

# The node whose IPv4 address ends in .N gets 172.16.N.0/24, so routes to its peers need no look-up.
# Hosts have no default route, and without any route no packet is sent to a service.
CALICO_MANIFEST = f"""\
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: calico-node
  namespace: kube-system
  labels: {{k8s-app: calico-node}}
spec:
  selector:
    matchLabels: {{k8s-app: calico-node}}
  template:
    metadata:
      labels: {{k8s-app: calico-node}}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      tolerations: [{{operator: Exists}}]
      volumes:
        - name: cni
          hostPath: {{path: /etc/cni/net.d, type: DirectoryOrCreate}}
      containers:
        - name: calico-node
          image: {BUSYBOX}
          imagePullPolicy: Never
          securityContext:
            capabilities: {{add: [NET_ADMIN]}}
          volumeMounts: [{{name: cni, mountPath: /etc/cni/net.d}}]
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {{fieldPath: status.hostIP}}
          command:
            - sh
            - -ec
            - |
              busybox --install -s /bin
              own=${{NODE_IP##*.}}
              ip link show cni0 || ip link add cni0 type bridge
              ip link set cni0 address 02:00:00:00:00:01
              ip link set cni0 up
              ip -4 addr flush dev cni0
              ip addr add 172.16.$own.1/24 dev cni0
              ip route replace 10.96.0.0/12 dev cni0
              if ip -4 addr show eth0 | grep -q inet; then
                for peer in `seq 254 | grep -vx $own`; do
                  ip route replace 172.16.$peer.0/24 via ${{NODE_IP%.*}}.$peer dev eth0 2>/dev/null || :
                done
              fi
              cd /etc/cni/net.d
              cat >draft <<END
              {{"cniVersion": "0.4.0", "name": "pods", "plugins": [{{
                "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
                "ipam": {{"type": "host-local", "subnet": "172.16.$own.0/24"}}}}]}}
              END
              mv draft 10-calico.conflist
              exec sleep 2147483647
"""

_DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {app: hello}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: hello, release: {{ .Release.Name | quote }}}
  template:
    metadata:
      labels: {app: hello, release: {{ .Release.Name | quote }}}
    spec:
      containers:
        - name: hello
          image: {{ .Values.image }}
          imagePullPolicy: Never
"""

_CONFIG_MAP = """\
{{- if .Values.settings }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data: {{ toJson .Values.settings }}
{{- end }}
"""


def build_chart(version: str) -> bytes:
    """Return the content of ``hello-<version>.tgz``. Its pods do not tolerate the control plane's taint."""
    files = {
        "Chart.yaml": f'apiVersion: v2\nname: hello\nversion: "{version}"\n',
        "values.yaml": f"replicas: 1\nimage: {PAUSE}\n",
        "templates/deployment.yaml": _DEPLOYMENT,
        "templates/configmap.yaml": _CONFIG_MAP,
    }
    return gzip.compress(build_tar({f"hello/{name}": text.encode() for name, text in files.items()}), mtime=0)
