# The volume `nsscache`, from one Secret for each map. A patch for any pod template; add
# login.yaml, worker.yaml or controller.yaml to mount it.
#
# With an fsGroup the kubelet lets that group read shadow. Such a pod needs parts.yaml instead.
spec:
  template:
    spec:
      volumes:
        - name: nsscache
          projected:
            defaultMode: 420 # 0644
            sources:
              - secret: { name: slurm-nsscache-passwd }
              - secret: { name: slurm-nsscache-group }
              - secret:
                  name: slurm-nsscache-shadow
                  items:
                    - { key: shadow.cache, path: shadow.cache, mode: 256 } # 0400
              - secret: { name: slurm-nsscache-sshkey, optional: true }
