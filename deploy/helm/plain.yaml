# The values from which `make manifests` renders deploy/kubernetes. Kustomize then gives the image and the settings.
image: {repository: tercet}
settings: null
pod:
  envFrom:
    - configMapRef: {name: tercet-settings}
relays:
  main:
    topic: $(RELAY_TOPIC)
    envFrom:
      - configMapRef: {name: tercet-settings}
      - configMapRef: {name: tercet-relay-settings}
