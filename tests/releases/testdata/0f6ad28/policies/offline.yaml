# For code that is not trusted at all. It does not start on a kernel that cannot guard files and sockets.
apiVersion: seamwall.dev/v1
kind: SandboxPolicy
metadata:
  name: offline
spec:
  ttl: 10m
  ingress:
    from: []
  handoff:
    mode: enforce
    uses: {script: enforce}
    shared: enforce
  sockets:
    mode: enforce
