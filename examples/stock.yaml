# One resource covers a lock for every item. Three pods pick the same three items:
# different items are picked at the same time, and one item never by two pods at once.
#
#   kubectl apply -f stock.yaml
apiVersion: holdfast.dev/v1alpha1
kind: DistributedLock
metadata:
  name: stock
spec:
  mode: Request
  leaseDuration: 10s
  selector:
    matchLabels: {app: picker}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: picker
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {app: picker}
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: holdfast-install
          image: holdfast:0.1.0
          args: [copy-to, /holdfast]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: holdfast-bin, mountPath: /holdfast}
      containers:
        - name: picker
          image: busybox:1.37
          command: [sh, -ec]
          args:
            - |
              for sku in sku-41 sku-42 sku-43; do
                /holdfast/holdfast run "stock/$sku" --wait 2m -- sh -c '
                  echo "$1 taken, token $HOLDFAST_FENCING_TOKEN"
                  sleep 1
                  echo "$1 picked"' - "$sku"
              done
          securityContext: *restricted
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
