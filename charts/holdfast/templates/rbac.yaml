{{- /* A role and its binding to the operator; cluster-wide when the namespace is empty. */ -}}
{{- define "holdfast.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := printf "%s:%s" (include "holdfast.qualifiedName" .root) .purpose }}
{{- $metadata := dict "name" $name "labels" (include "holdfast.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include (printf "holdfast.rules.%s" .purpose) .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "holdfast.fullname" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- define "holdfast.rules.locks" -}}
- apiGroups: [holdfast.dev]
  resources: [distributedlocks]
  verbs: [get, list, watch, patch]
- apiGroups: [holdfast.dev]
  resources: [distributedlocks/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
# RBAC cannot limit create to one name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [holdfast-endpoint]
  verbs: [get, list, watch, patch, delete]
{{- end }}

{{- define "holdfast.rules.heartbeats" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
{{- end }}

{{- define "holdfast.rules.cluster-id" -}}
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [kube-system]
  verbs: [get]
{{- end }}

{{- define "holdfast.rules.state" -}}
{{- $name := include "holdfast.fullname" . -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $name }}]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-state{{ if include "holdfast.ownRedis" . }}, {{ $name }}-redis{{ end }}]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}-ledger]
  verbs: [get, update]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
{{- range default (list "") .Values.watchNamespaces }}
{{- include "holdfast.grant" (dict "root" $ "purpose" "locks" "namespace" .) }}
{{- end }}
{{- include "holdfast.grant" (dict "root" . "purpose" "heartbeats" "namespace" "kube-node-lease") }}
{{- include "holdfast.grant" (dict "root" . "purpose" "state" "namespace" .Release.Namespace) }}
{{- if not .Values.clusterId }}
{{- include "holdfast.grant" (dict "root" . "purpose" "cluster-id" "namespace" "") }}
{{- end }}
