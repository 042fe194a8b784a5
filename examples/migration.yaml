# Ten replicas start together. One migrates the schema; the others wait for it, skip the migration and start.
# If the migration fails, the next pod tries it. Change the ID with each release that has a migration.
# The record of success lasts only as long as Redis's data, so a migration must still be harmless to repeat.
#
#   holdfast inject -f migration.yaml | kubectl apply -f -
apiVersion: holdfast.dev/v1alpha1
kind: DistributedLock
metadata:
  name: schema
spec:
  mode: Request
  selector:
    matchLabels: {app: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 10
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: migrate
          image: busybox:1.37
          command: [/holdfast/holdfast, run, schema, --once=v42, --, sh, -c]
          args:
            - echo "migrating to v42"; sleep 3; echo migrated
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: shop
          image: busybox:1.37
          command: [sh, -c, "trap exit TERM; echo serving; sleep infinity & wait"]
          securityContext: *restricted
