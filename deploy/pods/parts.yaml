# The volume `nsscache`, filled from parts by an init container and a sidecar. A patch for any pod
# template; add login.yaml, worker.yaml or controller.yaml to mount it.
#
# The sidecar needs Kubernetes 1.29. Before that, move it to `containers`, without restartPolicy.
spec:
  template:
    spec:
      initContainers:
        # The pod starts only once it has a whole generation.
        - name: nsscache-first
          image: &image nsscachectl:0.3.0
          command: [nsscachectl, watch, --from=/run/nsscache-parts, --dir=/etc/nsscache, --once]
          # Other users trust only root's files. It needs none of root's capabilities.
          securityContext: &security
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # Enough for 100,000 users, with the volume's memory. Were the requests lower than the
          # limits, a Guaranteed worker would turn Burstable and lose its exclusive CPUs.
          resources: &resources
            requests: { cpu: 100m, memory: 384Mi }
            limits: { cpu: 100m, memory: 384Mi }
          volumeMounts: &mounts
            - { name: nsscache-parts, mountPath: /run/nsscache-parts, readOnly: true }
            - { name: nsscache, mountPath: /etc/nsscache }
        - name: nsscache
          restartPolicy: Always
          image: *image
          command: [nsscachectl, watch, --from=/run/nsscache-parts, --dir=/etc/nsscache]
          securityContext: *security
          resources: *resources
          volumeMounts: *mounts
      volumes:
        - name: nsscache
          emptyDir: { medium: Memory }
          projected: null # Removes that of secrets.yaml.
        # The parts hold shadow, so no other container may mount them. They are optional so that
        # `parts` can change, up to the number listed here, with no change to the pods.
        - name: nsscache-parts
          projected:
            defaultMode: 256 # 0400
            sources:
              - secret: { name: slurm-nsscache-part-0, optional: true }
              - secret: { name: slurm-nsscache-part-1, optional: true }
              - secret: { name: slurm-nsscache-part-2, optional: true }
              - secret: { name: slurm-nsscache-part-3, optional: true }
              - secret: { name: slurm-nsscache-part-4, optional: true }
              - secret: { name: slurm-nsscache-part-5, optional: true }
              - secret: { name: slurm-nsscache-part-6, optional: true }
              - secret: { name: slurm-nsscache-part-7, optional: true }
              - secret: { name: slurm-nsscache-part-8, optional: true }
              - secret: { name: slurm-nsscache-part-9, optional: true }
              - secret: { name: slurm-nsscache-part-10, optional: true }
              - secret: { name: slurm-nsscache-part-11, optional: true }
              - secret: { name: slurm-nsscache-part-12, optional: true }
              - secret: { name: slurm-nsscache-part-13, optional: true }
              - secret: { name: slurm-nsscache-part-14, optional: true }
              - secret: { name: slurm-nsscache-part-15, optional: true }
              - secret: { name: slurm-nsscache-part-16, optional: true }
              - secret: { name: slurm-nsscache-part-17, optional: true }
              - secret: { name: slurm-nsscache-part-18, optional: true }
              - secret: { name: slurm-nsscache-part-19, optional: true }
