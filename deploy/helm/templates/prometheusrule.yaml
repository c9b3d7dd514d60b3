{{- if .Values.alerts.enabled -}}
{{- /* files/alerts.yml is a link to the project's rules. Each is limited to this release, so that two releases do not both report one problem. */ -}}
{{- $groups := (.Files.Get "files/alerts.yml" | fromYaml).groups | required "files/alerts.yml has no rules; copy the chart with the files that its links name, as cp -RL does" -}}
{{- range $group := $groups -}}
{{- range $rule := $group.rules -}}
{{- $_ := set $rule "expr" (include "sink.scoped" (dict "top" $ "query" $rule.expr)) -}}
{{- $_ = set $rule.labels "namespace" $.Release.Namespace -}}
{{- with $.Values.alerts.runbookBase -}}
{{- $_ = set $rule.annotations "runbook_url" (print (trimSuffix "/" .) "/" $rule.annotations.runbook_url) -}}
{{- end -}}
{{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sink.metadata" (dict "top" . "labels" .Values.alerts.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
