apiVersion: v1
kind: Pod
metadata:
  {{- include "holdfast.metadata" (list . "-doctor" (dict "app.kubernetes.io/component" "test")) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "holdfast.pod" (list . .Values) | nindent 2 }}
  containers:
    - name: doctor
      {{- include "holdfast.image" . | nindent 6 }}
      # A Service routes to a pod only some seconds after `helm install --wait` has seen it Ready.
      args: [doctor, --wait, 20s, --operator-url, "http://{{ include "holdfast.fullname" . }}.{{ .Release.Namespace }}.svc:8080"]
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      {{- include "holdfast.container" . | nindent 6 }}
