{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "holdfast.operator" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8443}]
      {{- with .Values.watchNamespaces }}
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
      {{- end }}
    - ports: [{port: 8080}]
      from:
        - podSelector:
            matchLabels:
              {{- include "holdfast.release" . | nindent 14 }}
        {{- with .Values.networkPolicy.monitoringFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if include "holdfast.ownRedis" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "holdfast.metadata" (list . "-redis") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "holdfast.redis" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels:
              {{- include "holdfast.operator" . | nindent 14 }}
{{- end }}
{{- end }}
