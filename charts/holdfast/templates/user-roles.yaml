{{- /* Neither role covers /status, which only the operator writes. */ -}}
{{- if .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "holdfast.qualifiedName" . }}:view
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [holdfast.dev]
    resources: [distributedlocks]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "holdfast.qualifiedName" . }}:edit
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [holdfast.dev]
    resources: [distributedlocks]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
