{{- /*
Objects that the operator fills, rendered empty so that it needs no right to create them.
With no data or spec here, no upgrade or sync touches what it wrote.
*/ -}}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "holdfast.metadata" (list . "-state") | nindent 2 }}
type: Opaque
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "holdfast.metadata" (list . "-ledger") | nindent 2 }}
{{- if include "holdfast.ownRedis" . }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "holdfast.metadata" (list . "-redis") | nindent 2 }}
type: Opaque
{{- end }}
