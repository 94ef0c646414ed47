"""Objects for the tests to declare, and ways to reach them that bypass the pack."""

import json

NODE = "node-a"
CONTAINERS = [{"name": "main", "image": "images.test/pause:1"}]
WIDGETS = """
apiVersion: example.test/v1
kind: Widget
metadata: {name: first, namespace: widgets}
spec: {size: 3}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {size: {type: integer}}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: widgets}
"""


def kube_object(kind, name, version="v1", meta=(), **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **dict(meta)}, **fields}


def workload(kind, name, labels, meta=(), pod=(), **spec):
    template = {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS, **dict(pod)}}
    spec |= {"selector": {"matchLabels": labels}, "template": template}
    return kube_object(kind, name, "apps/v1", meta, spec=spec)


def create(server, item):
    server.kubectl("create", "--filename=-", stdin=json.dumps(item))


def get(server, *arguments):
    return json.loads(
        server.kubectl("get", *arguments, "--ignore-not-found", "--output=json").stdout or "null"
    )
