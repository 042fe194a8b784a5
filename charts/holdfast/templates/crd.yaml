{{- /* A template, because Helm never upgrades what is in a chart's crds/. */ -}}
{{- if .Values.crds.install }}
{{- $crd := .Files.Get "files/distributedlock.yaml" | required "files/distributedlock.yaml is missing" | fromYaml }}
{{- $annotations := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- toYaml (merge $crd (dict "metadata" (dict "annotations" $annotations))) }}
{{- end }}
