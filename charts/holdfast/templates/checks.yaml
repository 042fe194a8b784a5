{{- /* Combinations of values that the schema cannot refuse with a useful message. */ -}}
{{- $redis := .Values.redis }}
{{- $secret := $redis.existingSecret }}
{{- $keys := or $secret.urlKey $secret.passwordKey $secret.sentinelPasswordKey }}
{{- if ne (empty $secret.name) (empty $keys) }}
{{- fail "redis.existingSecret needs a name and at least one of urlKey, passwordKey and sentinelPasswordKey" }}
{{- end }}
{{- if and $redis.url $secret.urlKey }}
{{- fail "set redis.url or redis.existingSecret.urlKey, not both" }}
{{- end }}
{{- if and $redis.sentinel.password $secret.sentinelPasswordKey }}
{{- fail "set redis.sentinel.password or redis.existingSecret.sentinelPasswordKey, not both" }}
{{- end }}
{{- $external := or $keys $redis.user $redis.sentinel.user $redis.sentinel.password $redis.tls.caSecret $redis.tls.clientSecret }}
{{- if and $external (include "holdfast.ownRedis" .) }}
{{- fail "credentials and TLS are for an external Redis: set redis.url or redis.existingSecret.urlKey too" }}
{{- end }}
