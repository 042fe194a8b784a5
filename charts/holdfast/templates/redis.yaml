{{- if include "holdfast.ownRedis" . }}
{{- $name := printf "%s-redis" (include "holdfast.fullname" .) -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "holdfast.metadata" (list . "-redis") | nindent 2 }}
spec:
  selector:
    {{- include "holdfast.redis" . | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# A StatefulSet never runs two at once; two would each grant the same lock.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "holdfast.metadata" (list . "-redis") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "holdfast.redis" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "holdfast.redis" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "holdfast.pod" (list . .Values.redis) | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command:
            - sh
            - -ec
            # As a hash, the password needs no quoting whatever is in it.
            - |
              hash=$(printf %s "$(cat /etc/holdfast/password)" | sha256sum | cut -c1-64)
              exec redis-server - <<CONFIG
              user default on #$hash ~* &* +@all
              maxmemory {{ .Values.redis.maxMemory }}
              maxmemory-policy noeviction
              save ""
              appendonly no
              CONFIG
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          # Also fails once the Secret holds another password, so that Redis restarts with it.
          livenessProbe:
            exec:
              command: [sh, -c, 'REDISCLI_AUTH=$(cat /etc/holdfast/password) redis-cli ping | grep -qx PONG']
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.redis.resources | nindent 12 }}
          {{- include "holdfast.container" . | nindent 10 }}
          volumeMounts:
            - {name: password, mountPath: /etc/holdfast, readOnly: true}
      volumes:
        # Naming the key holds the pod back until the operator has written it.
        - name: password
          secret:
            secretName: {{ $name }}
            items: [{key: password, path: password}]
{{- end }}
