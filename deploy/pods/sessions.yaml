# Lets the sidecar of feed.yaml or parts.yaml end the sessions of a user who is shut out. A patch for a
# login pod, after one of those.
spec:
  template:
    spec:
      shareProcessNamespace: true
      initContainers:
        - name: nsscache
          securityContext:
            # KILL is enough to cut a connection. docs/reference/sessions.md says what the others add.
            capabilities: { add: [KILL, SETUID, DAC_OVERRIDE, SYS_PTRACE] }
