global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each app. The rules and the dashboard take every job whose name starts with "tercet".
  - job_name: tercet
    dns_sd_configs:
      - names: [worker] # on Kubernetes: tercet-worker.NAMESPACE.svc.cluster.local
        type: A
        port: 9464
      - names: [relay] # on Kubernetes: tercet-relay.NAMESPACE.svc.cluster.local
        type: A
        port: 9464
    relabel_configs:
      # The rules tell relays from workers by this label.
      - source_labels: [__meta_dns_name]
        regex: (?:[^.]*-)?relay(?:\..*)?
        target_label: role
        replacement: relay
