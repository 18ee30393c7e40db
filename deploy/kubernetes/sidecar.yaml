# kvwatch beside a worker of the datasystem's Deployment chart, which keeps its logs inside the container.
# This is a patch, and applying it restarts the workers:
#
#   kubectl patch deployment kvcache-worker --patch-file deploy/kubernetes/sidecar.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kvcache-worker
spec:
  selector:
    matchLabels: {app: kvcache-worker}
  template:
    metadata:
      labels: {app: kvcache-worker}
    spec:
      containers:
        - name: kvcache-worker
          volumeMounts:
            - {name: logs, mountPath: /home/kvcache/logs}
        # No readiness probe: kvwatch must never take a worker out of service.
        - name: kvwatch
          image: localhost/kvwatch:0.2.0
          # The logs are as young as the pod, so they are read whole.
          args: [run, /logs, --from-start, "--listen=0.0.0.0:9788", --state-dir=/var/lib/kvwatch, --max-memory=400MiB]
          ports:
            - {name: kvwatch, containerPort: 9788}
          # With requests equal to limits, the worker's pod stays in the Guaranteed class.
          resources:
            requests: {cpu: 500m, memory: 500Mi}
            limits: {cpu: 500m, memory: 500Mi}
          # Only the worker's user can read its logs, and in this chart's image that is root. With no capabilities,
          # root can open only what it owns. If your worker runs as another user, put that uid here.
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            seccompProfile: {type: RuntimeDefault}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: logs, mountPath: /logs, readOnly: true}
            - {name: kvwatch-state, mountPath: /var/lib/kvwatch}
            - {name: kvwatch-tmp, mountPath: /tmp}
            - {name: time-zone, mountPath: /etc/localtime, readOnly: true}
      volumes:
        - {name: logs, emptyDir: {}}
        - {name: kvwatch-state, emptyDir: {}}
        - {name: kvwatch-tmp, emptyDir: {}}
        - {name: time-zone, hostPath: {path: /etc/localtime}}
