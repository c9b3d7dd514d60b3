{{- $name := include "sink.name" . }}
{{- $secret := .Values.secret }}
{{- include "sink.checkMemory" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sink.metadata" (dict "top" .) | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "sink.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "sink.selectorLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/not-reloaded: {{ include "sink.restartHash" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      automountServiceAccountToken: false
      enableServiceLinks: false           # their variables would start with SINK_
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- range $key, $value := pick .Values "imagePullSecrets" "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: sink
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config, /etc/sink/sink.yaml]
          env:
            - {name: SINK_HTTP_LISTEN, value: ":9108"}
            - {name: SINK_HTTP_PEERS, value: "{{ $name }}.{{ .Release.Namespace }}.svc:9108"}
            {{- if and $secret.name $secret.tokenKey }}
            - {name: SINK_HTTP_TOKEN_FILE, value: {{ print "/run/secrets/sink/" $secret.tokenKey | quote }}}
            {{- end }}
            {{- if and $secret.name $secret.clickhousePasswordKey }}
            - {name: SINK_CLICKHOUSE_PASSWORD_FILE, value: {{ print "/run/secrets/sink/" $secret.clickhousePasswordKey | quote }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9108}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:                   # without subPath, which is never updated
            - {name: config, mountPath: /etc/sink, readOnly: true}
            {{- if $secret.name }}
            - {name: secrets, mountPath: /run/secrets/sink, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ quote $name }}}}
        {{- if $secret.name }}
        - {name: secrets, secret: {secretName: {{ quote $secret.name }}}}
        {{- end }}
