# An application that writes its SDK logs where the DaemonSet reads them.
# Install the chart with --set 'logs.extraHostPaths={/var/log/datasystem-sdk}'.
apiVersion: v1
kind: Pod
metadata:
  name: application
spec:
  # The SDK closes its directory to other users, so it must run as the one that kvwatch runs as.
  securityContext: {runAsUser: 1002, runAsGroup: 1002}
  initContainers:
    - name: own-logs
      image: localhost/kvwatch:0.2.0
      command: [chown, "1002:1002", /sdk-logs]
      securityContext:
        runAsUser: 0
        capabilities: {drop: [ALL], add: [CHOWN]}
      volumeMounts:
        - {name: sdk-logs, mountPath: /sdk-logs}
  containers:
    - name: application
      image: your-application
      env:
        # It names the client in kvwatch.
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        # A directory for each pod and a file for each process: those that share a file tear each other's lines.
        - {name: DATASYSTEM_CLIENT_LOG_DIR, value: /sdk-logs/$(POD_NAME)}
        - {name: DATASYSTEM_CLIENT_LOG_WITHOUT_PID, value: "false"}
      volumeMounts:
        - {name: sdk-logs, mountPath: /sdk-logs}
  volumes:
    - name: sdk-logs
      hostPath: {path: /var/log/datasystem-sdk, type: DirectoryOrCreate}
