global:
  scrape_interval: 10s
  evaluation_interval: 30s

rule_files:
  - rules.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # Exemplars link to http://INSTANCE/trace/<id>, so `instance` is the address as a browser reaches it.
  - job_name: kvwatch
    static_configs:
      - targets: [demo:9788]
        labels: {instance: localhost:9788}
      - targets: [demo:9789]  # the joiner
        labels: {instance: localhost:9789}
