apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sink.metadata" (dict "top" .) | nindent 2 }}
data:
  {{- range $name, $text := merge (dict "sink.yaml" .Values.config) (.Values.files | default dict) }}
  {{ toJson $name }}: {{ toJson $text }}
  {{- end }}
