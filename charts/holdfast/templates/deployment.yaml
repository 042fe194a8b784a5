{{- $name := include "holdfast.fullname" . }}
{{- $redis := .Values.redis }}
{{- $secret := $redis.existingSecret }}
{{- $connection := printf "%s-connection" $name }}

{{- /* Options that name a file, each with the Secret and the key that it comes from. */}}
{{- $files := dict }}
{{- with $secret.passwordKey }}{{ $_ := set $files "redis-password-file" (list $secret.name .) }}{{ end }}
{{- with $secret.sentinelPasswordKey }}{{ $_ := set $files "sentinel-password-file" (list $secret.name .) }}{{ end }}
{{- if $redis.sentinel.password }}{{ $_ := set $files "sentinel-password-file" (list $connection "sentinel-password") }}{{ end }}
{{- with $redis.tls.caSecret }}{{ $_ := set $files "redis-ca" (list . "ca.crt") }}{{ end }}
{{- with $redis.tls.clientSecret }}
{{- $_ := set $files "redis-cert" (list . "tls.crt") }}
{{- $_ := set $files "redis-key" (list . "tls.key") }}
{{- end }}
{{- $tls := .Values.tls.existingSecret -}}

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "holdfast.operator" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "holdfast.operator" . | nindent 8 }}
      annotations:
        checksum/connection: {{ list $redis.url $redis.sentinel.password | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "holdfast.pod" (list . .Values) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "holdfast.operator" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "holdfast.image" . | nindent 10 }}
          args:
            - operator
            - --name={{ $name }}
            - --namespace={{ .Release.Namespace }}
            - --recovery-wait={{ .Values.recoveryWait }}
            {{- if .Values.trustNewRedis }}
            - --trust-new-redis
            {{- end }}
            {{- with .Values.clusterId }}
            - {{ printf "--cluster-id=%s" . | quote }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- range $namespace, $prefixes := .Values.allowedKeys }}
            {{- range $prefixes }}
            - {{ printf "--allow-key=%s=%s" $namespace . | quote }}
            {{- end }}
            {{- end }}
            {{- if include "holdfast.ownRedis" . }}
            - --redis-password-secret={{ $name }}-redis
            {{- end }}
            {{- with $redis.user }}
            - {{ printf "--redis-user=%s" . | quote }}
            {{- end }}
            {{- with $redis.sentinel.user }}
            - {{ printf "--sentinel-user=%s" . | quote }}
            {{- end }}
            {{- range $option, $_ := $files }}
            - --{{ $option }}=/etc/holdfast/redis/{{ $option }}
            {{- end }}
            {{- if $tls }}
            - --tls-dir=/etc/holdfast/tls
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: HOLDFAST_LOG
              value: {{ .Values.logLevel }}
            - name: HOLDFAST_REDIS_URL
              {{- if $redis.url }}
              valueFrom:
                secretKeyRef: {name: {{ $connection }}, key: url}
              {{- else if $secret.urlKey }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret.name }}, key: {{ quote $secret.urlKey }}}
              {{- else }}
              value: redis://{{ $name }}-redis.{{ .Release.Namespace }}.svc:6379
              {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "holdfast.container" . | nindent 10 }}
      {{- if or $files $tls }}
          volumeMounts:
            {{- if $files }}
            - {name: redis, mountPath: /etc/holdfast/redis, readOnly: true}
            {{- end }}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/holdfast/tls, readOnly: true}
            {{- end }}
      volumes:
        {{- if $files }}
        - name: redis
          projected:
            sources:
              {{- range $option, $source := $files }}
              - secret:
                  name: {{ first $source | quote }}
                  items: [{key: {{ last $source | quote }}, path: {{ $option }}}]
              {{- end }}
        {{- end }}
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ quote $tls }}}
        {{- end }}
      {{- end }}
