# Everything for kube-prometheus-stack, as values of the gpuhub chart.
gpuspawner:
  monitoring:
    # The stack's Helm release.
    prometheusRelease: kube-prometheus-stack
    serviceMonitor: {enabled: true}
    alerts: {enabled: true}
    dashboard: {enabled: true}

jupyterhub:
  hub:
    services:
      # The chart makes up a token for it, and keeps that in the hub's Secret.
      prometheus:
        admin: false
    loadRoles:
      prometheus:
        scopes: ["read:metrics"]
        services: [prometheus]
    networkPolicy:
      # Helm does not merge lists: if your values have this one, copy the entry into it.
      ingress:
        - ports:
            - port: http
          from:
            - namespaceSelector:
                matchLabels:
                  # Where your Prometheus runs.
                  kubernetes.io/metadata.name: monitoring
              podSelector:
                matchLabels:
                  app.kubernetes.io/name: prometheus
