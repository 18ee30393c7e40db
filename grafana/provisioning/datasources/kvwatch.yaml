apiVersion: 1
datasources:
  - name: Prometheus
    uid: kvwatch-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL  # from Grafana's environment
    jsonData:
      timeInterval: 15s  # no less than the scrape interval
      # Grafana takes an exemplar's link from its data source. `$$` keeps it from reading a variable of the environment.
      # Under the Helm chart, `instance` is a node's name with no port: put `:9788` after it.
      exemplarTraceIdDestinations:
        - name: trace_id
          url: http://$${__data.fields.instance}/trace/$${__value.raw}
          urlDisplayLabel: Open the trace in kvwatch
