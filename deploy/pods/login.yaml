# Mounts the volume of secrets.yaml or parts.yaml in a login pod. Never add a subPath: the kubelet
# would not update it.
spec:
  template:
    spec:
      containers:
        - name: sshd
          volumeMounts:
            - { name: nsscache, mountPath: /etc/nsscache, readOnly: true }
