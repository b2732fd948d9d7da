apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# `make manifests` renders these from deploy/helm. Add relays.yaml to relay the topic that relay.env names.
resources: [workers.yaml, miner.yaml]
images:
  # Your own build of deploy/Dockerfile. There is no public image.
  - {name: tercet, newName: registry.example.com/tercet, newTag: 0.2.0}
configMapGenerator:
  # Generated, so that a changed setting restarts the pods.
  - {name: tercet-settings, envs: [tercet.env]}
  - {name: tercet-relay-settings, envs: [relay.env]}
