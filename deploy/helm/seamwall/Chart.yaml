apiVersion: v2
name: seamwall
description: A per-task egress allowlist, and a guard on what sandboxes leave behind, for every sandbox pod
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
