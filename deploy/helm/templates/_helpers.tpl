{{/* The name of every object. The release "orders" gives orders-sink, and the release "sink" gives sink. */}}
{{- define "sink.name" -}}
{{- if contains "sink" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-sink
{{- end -}}
{{- end -}}

{{- define "sink.selectorLabels" -}}
app.kubernetes.io/name: sink
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* An object's metadata. Takes the top context and the object's own labels. */}}
{{- define "sink.metadata" -}}
{{- $top := .top -}}
{{- $labels := include "sink.selectorLabels" $top | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $top.Release.Service -}}
name: {{ print (include "sink.name" $top) (.suffix | default "") | quote }}
namespace: {{ $top.Release.Namespace | quote }}
labels:
  {{- merge $labels (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{/* The label matchers of this release's series. The Prometheus Operator names a job after its Service. */}}
{{- define "sink.metricSelector" -}}
{{- if .Values.metricSelector -}}
{{ .Values.metricSelector }}
{{- else if .Values.serviceMonitor.enabled -}}
namespace="{{ .Release.Namespace }}",job="{{ include "sink.name" . }}"
{{- else -}}
{{ fail "alerts and autoscaling need this release's metrics: set serviceMonitor.enabled, or metricSelector if Prometheus scrapes the pods in another way" }}
{{- end -}}
{{- end -}}

{{/* Limits each metric of sink in a query, and "up", to this release. Takes the top context and the query. */}}
{{- define "sink.scoped" -}}
{{- $marked := regexReplaceAll `\b(sink_\w+|up)\b` .query "${1}{@}" | replace "{@}{" "{@," -}}
{{ replace "{@" (print "{" (include "sink.metricSelector" .top)) $marked }}
{{- end -}}

{{/* A hash of what a running sink does not reload. The pods are replaced when it changes. */}}
{{- define "sink.restartHash" -}}
{{- $config := fromYaml .Values.config -}}
{{- if $config.Error -}}
{{ fail (print "config must be the text of sink.yaml, as from --set-file config=sink.yaml: " $config.Error) }}
{{- end -}}
{{- $log := $config.log | default dict -}}
{{- $http := $config.http | default dict -}}
{{ list $config.handlers $config.memory_limit $log.format $http.metric_mappings .Values.files | toJson | sha256sum }}
{{- end -}}

{{/* The bytes of a size as sink or Kubernetes spells it. Gives nothing for other text, such as a variable. */}}
{{- define "sink.bytes" -}}
{{- $size := toString . | nospace | upper | trimSuffix "B" -}}
{{- $number := regexFind `^[0-9.]+(E\+[0-9]+)?` $size -}}
{{- $units := dict "" 1 "K" 1e3 "M" 1e6 "G" 1e9 "KI" 1024 "MI" 1048576 "GI" 1073741824 -}}
{{- $unit := get $units (trimPrefix $number $size) -}}
{{- if and $number $unit -}}
{{ mulf $number $unit | int64 }}
{{- end -}}
{{- end -}}

{{/* Refuses a container that Kubernetes would kill as soon as sink fills its buffers. */}}
{{- define "sink.checkMemory" -}}
{{- $wanted := (fromYaml .Values.config).memory_limit | default "256MiB" -}}
{{- $granted := dig "limits" "memory" "" (.Values.resources | default dict) -}}
{{- $grantedBytes := include "sink.bytes" $granted -}}
{{- if and $grantedBytes (le (int64 $grantedBytes) (include "sink.bytes" $wanted | int64)) -}}
{{ fail (printf "resources.limits.memory is %v; raise it a little above memory_limit, which is %v" $granted $wanted) }}
{{- end -}}
{{- end -}}
