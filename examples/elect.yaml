# Three replicas, of which one works. The pods need no RBAC, no Redis password and no client.
apiVersion: holdfast.dev/v1alpha1
kind: DistributedLock
metadata:
  name: billing
spec:
  selector:
    matchLabels: {app: billing}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 3
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              trap 'exit 0' TERM
              while true; do
                # "<pod name> <fencing token> <expiry>" on the holder, and empty elsewhere.
                read -r holder token expiry </etc/grant/billing
                if [ "$holder" = "$POD_NAME" ] && [ "$(date +%s)" -lt "$expiry" ]; then
                  echo "$(date +%T) $POD_NAME works with token $token"
                fi
                # The trap interrupts `wait`, but not a `sleep` in the foreground.
                sleep 0.2 & wait $!
              done
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: grant, mountPath: /etc/grant}
      volumes:
        - name: grant
          downwardAPI:
            items:
              - path: billing
                fieldRef:
                  fieldPath: metadata.annotations['grant.holdfast.dev/billing']
