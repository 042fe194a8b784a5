apiVersion: v1
kind: Service
metadata:
  {{- include "holdfast.metadata" (list . "" (dict "app.kubernetes.io/component" "operator")) | nindent 2 }}
spec:
  selector:
    {{- include "holdfast.operator" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: http, port: 8080, targetPort: http}
