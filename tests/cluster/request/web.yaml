apiVersion: holdfast.dev/v1alpha1
kind: DistributedLock
metadata:
  name: web
spec:
  mode: Request
  leaseDuration: 30s
  selector:
    matchLabels: {app: web}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
data:
  index.html: hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, revision: one}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: web
          image: localhost/httpd:bare
          command: [httpd]
          args: [-f, -p, "8080", -h, /site]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 2
            timeoutSeconds: 20
          livenessProbe:
            httpGet: {path: /index.html, port: 8080}
            initialDelaySeconds: 2
            periodSeconds: 2
            timeoutSeconds: 20
            failureThreshold: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: site, mountPath: /site}
      volumes:
        - name: site
          configMap: {name: site}
