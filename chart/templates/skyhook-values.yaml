{{- /* Refuses what is left of Skyhook's images in its values file, which its proxy's settings give away. */}}
{{- $manager := .Values.controllerManager.manager }}
{{- if hasSuffix "nvidia/skyhook/operator" $manager.image.repository }}
{{- fail "controllerManager.manager.image is Skyhook's operator: set its repository to Refit's, and its tag and digest to \"\"" }}
{{- end }}
{{- range $key := list "image" "agent" }}
{{- $image := get $manager $key }}
{{- $tag := toString $image.tag }}
{{- $hasSkyhooksTag := and (regexMatch "^v[0-9]" $tag) (ne $tag (print "v" $.Chart.AppVersion)) }}
{{- if and $.Values.controllerManager.kubeRbacProxy $hasSkyhooksTag (not (contains "nvidia/skyhook/" $image.repository)) }}
{{- fail (printf "controllerManager.manager.%s has Skyhook's tag %s: set its tag and digest to \"\". If the tag is yours, remove the unused controllerManager.kubeRbacProxy" $key $tag) }}
{{- end }}
{{- end }}
