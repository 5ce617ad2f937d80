# Mounts the volume of secrets.yaml or parts.yaml in a controller pod. Never add a subPath: the kubelet
# would not update it.
spec:
  template:
    spec:
      containers:
        - name: slurmctld
          volumeMounts:
            - { name: nsscache, mountPath: /etc/nsscache, readOnly: true }
