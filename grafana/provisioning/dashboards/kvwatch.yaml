apiVersion: 1
providers:
  - name: kvwatch
    folder: kvwatch
    type: file
    options:
      path: /etc/grafana/kvwatch
