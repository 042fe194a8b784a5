{{- /* A URL may hold a password, so it never goes in the pod's spec. */ -}}
{{- if or .Values.redis.url .Values.redis.sentinel.password }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "holdfast.metadata" (list . "-connection") | nindent 2 }}
type: Opaque
data:
  {{- with .Values.redis.url }}
  url: {{ b64enc . | quote }}
  {{- end }}
  {{- with .Values.redis.sentinel.password }}
  sentinel-password: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
