# Apply this in two clusters that share a Redis: each tick runs once, in whichever cluster gets there first.
# If the work fails, or that cluster is down, the other one does it.
# Each operator must allow the key: --set 'allowedKeys.NAMESPACE={shared/}'
#
#   holdfast inject -f cronjob.yaml | kubectl apply -f -
apiVersion: holdfast.dev/v1alpha1
kind: DistributedLock
metadata:
  name: report
spec:
  mode: Request
  key: shared/report
  selector:
    matchLabels: {app: report}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  schedule: "* * * * *"
  timeZone: Etc/UTC
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          labels: {app: report}
        spec:
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: report
              image: busybox:1.37
              command: [/holdfast/holdfast, run, report, --once=$(TICK), --, sh, -c]
              args:
                - echo "sent $TICK"
              env:
                # A CronJob names each Job after its scheduled minute, so the name is the same in every cluster.
                - name: TICK
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
