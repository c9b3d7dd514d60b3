{{- if .Values.dashboard.enabled -}}
{{- /* files/sink.json is a link to the project's dashboard. */ -}}
{{- $dashboard := .Files.Get "files/sink.json" -}}
{{- $_ := (fromJson $dashboard).panels | required "files/sink.json has no panels; copy the chart with the files that its links name, as cp -RL does" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sink.metadata" (dict "top" . "suffix" "-dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  sink.json: |
    {{- $dashboard | trim | nindent 4 }}
{{- end }}
