{{/* At most 46 characters: a StatefulSet's name, here with "-redis", may have 52. */}}
{{- define "holdfast.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-holdfast" .Release.Name) (contains "holdfast" .Release.Name) -}}
{{- default $name .Values.fullnameOverride | trunc 46 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where another release may have the same name. */}}
{{- define "holdfast.qualifiedName" -}}
{{ include "holdfast.fullname" . }}:{{ .Release.Namespace }}
{{- end -}}

{{- define "holdfast.release" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "holdfast.labels" -}}
{{ include "holdfast.release" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- define "holdfast.operator" -}}
{{ include "holdfast.release" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{/* No version label: an upgrade of the chart must not restart Redis, which would forget. */}}
{{- define "holdfast.redis" -}}
{{ include "holdfast.release" . }}
app.kubernetes.io/component: redis
{{- end -}}

{{/* Takes a list: the root context, a suffix for the name, and optionally more labels. */}}
{{- define "holdfast.metadata" -}}
{{- $root := first . -}}
name: {{ include "holdfast.fullname" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "holdfast.labels" $root | nindent 2 }}
  {{- range slice . 2 }}{{ with . }}{{ toYaml . | nindent 2 }}{{ end }}{{ end }}
{{- end -}}

{{- define "holdfast.image" -}}
image: "{{ .Values.image.repository }}:{{ default .Chart.AppVersion .Values.image.tag }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* Takes a list: the root context, and the values that hold nodeSelector and tolerations. */}}
{{- define "holdfast.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- $shared := pick (first .).Values "imagePullSecrets" "priorityClassName" }}
{{- range $key, $value := merge $shared (pick (last .) "nodeSelector" "tolerations") }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "holdfast.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* Not empty when the chart runs Redis itself. */}}
{{- define "holdfast.ownRedis" -}}
{{- if not (or .Values.redis.url .Values.redis.existingSecret.urlKey) }}true{{ end -}}
{{- end -}}
