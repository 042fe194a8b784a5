# An active/standby Service: one of two replicas runs the server, and new connections reach that one.
# The Deployment is a plain one, and `inject` puts it under the lock of the same name.
#
#   holdfast inject -f service.yaml | kubectl apply -f -
apiVersion: holdfast.dev/v1alpha1
kind: DistributedLock
metadata:
  name: ledger
spec:
  mode: Request
  leaseDuration: 10s
  selector:
    matchLabels: {app: ledger}
---
apiVersion: v1
kind: Service
metadata:
  name: ledger
spec:
  selector:
    app: ledger
    # Standbys are Ready too. Only the holder has this label.
    held.holdfast.dev/ledger: "true"
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledger
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: busybox:1.37
          command: [sh, -c, "hostname >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /, port: http}
            initialDelaySeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
