{{/*
A pod's template. Beside what those of _helpers.tpl take, it takes the container's `args`, and any `env`, `volumes`,
`volumeMounts` and `probes` of its kind.
*/}}
{{- define "tercet.pod" -}}
{{- $pod := mergeOverwrite (deepCopy .root.Values.pod) (deepCopy .own) -}}
{{- $image := .root.Values.image -}}
{{- $toml := include "tercet.toml" . -}}
{{- $annotations := $pod.annotations | default dict -}}
{{- if $toml }}{{ $_ := set $annotations "checksum/settings" (sha256sum $toml) }}{{/* so a change restarts it */}}{{ end -}}
metadata:
  labels:
    {{- include "tercet.labels" . | nindent 4 }}
    {{- with $pod.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  terminationGracePeriodSeconds: 30 # a worker allows itself 20 s to commit
  automountServiceAccountToken: false
  enableServiceLinks: false # they are variables that begin with TERCET_ too
  {{- range $key := list "serviceAccountName" "securityContext" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $pod $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- with $image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
      args: {{ concat .args ($pod.args | default list) | toJson }}
      {{- with concat (.env | default list) ($pod.env | default list) }}
      env: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $pod.envFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      {{- with .probes }}{{ . | nindent 6 }}{{ end }}
      resources: {{- toYaml $pod.resources | nindent 8 }}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: tmp, mountPath: /tmp}
        {{- if $pod.secret }}
        - {name: kafka, mountPath: /etc/tercet/kafka, readOnly: true}
        {{- end }}
        {{- if $toml }}
        - {name: settings, mountPath: /data/tercet.toml, subPath: tercet.toml, readOnly: true}
        {{- end }}
        {{- with concat (.volumeMounts | default list) ($pod.volumeMounts | default list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- with $pod.secret }}
    - {name: kafka, secret: {secretName: {{ . | quote }}, optional: true, defaultMode: 288}} # 0440
    {{- end }}
    {{- if $toml }}
    - {name: settings, configMap: {name: {{ .name }}}}
    {{- end }}
    {{- with concat (.volumes | default list) ($pod.volumes | default list) }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* One pod, which ends before its successor starts. */}}
{{- define "tercet.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tercet.metadata" . | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "tercet.selector" . | nindent 6 }}
  template:
    {{- include "tercet.pod" . | nindent 4 }}
{{- include "tercet.configMap" . }}
{{- end }}
