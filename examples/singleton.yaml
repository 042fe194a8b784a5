# Three replicas, of which one works. If its program dies, another starts within milliseconds.
# Written out in full, this is what `holdfast inject` adds to a plain Deployment.
#
#   kubectl apply -f singleton.yaml
apiVersion: holdfast.dev/v1alpha1
kind: DistributedLock
metadata:
  name: mailer
spec:
  mode: Request
  leaseDuration: 10s
  selector:
    matchLabels: {app: mailer}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailer
spec:
  replicas: 3
  selector:
    matchLabels: {app: mailer}
  template:
    metadata:
      labels: {app: mailer}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: holdfast-install
          image: holdfast:0.1.0
          args: [copy-to, /holdfast]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: holdfast-bin, mountPath: /holdfast}
      containers:
        - name: worker
          image: busybox:1.37
          command: [/holdfast/holdfast, run, mailer, --, sh, -c]
          args:
            - while true; do echo "$HOSTNAME works with token $HOLDFAST_FENCING_TOKEN"; sleep 1; done
          env:
            # The end of this container then frees the lock without a wait for its lease.
            - {name: HOLDFAST_CONTAINER, value: worker}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: holdfast-bin, mountPath: /holdfast, readOnly: true}
            - {name: holdfast, mountPath: /var/run/holdfast, readOnly: true}
      volumes:
        - name: holdfast-bin
          emptyDir: {}
        - name: holdfast
          projected:
            sources:
              - serviceAccountToken: {audience: holdfast, path: token, expirationSeconds: 86400}
              - configMap: {name: holdfast-endpoint}
